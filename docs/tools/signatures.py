"""Writes signatures as a user would type them, without private names."""

import re
from collections.abc import Collection, Iterator

import griffe
from griffe import ParameterKind

_WIDTH = 76
_STARS = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}


def resolved(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


class Signatures:
    """Private aliases and constants are replaced by their values.

    Attributes:
        unexported: The classes that were mentioned but that no public module exports.
    """

    def __init__(self, modules: griffe.ModulesCollection, exported: Collection[str]) -> None:
        self._modules = modules
        self._exported = exported
        self.unexported: list[griffe.Class] = []

    def expression(self, expression: str | griffe.Expr | None) -> str:
        if not isinstance(expression, griffe.Expr):
            # griffe writes a string as `repr` does, and the source has double quotes.
            return re.sub(r"^'([^\"]*)'$", r'"\1"', str(expression))
        if not isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
            return "".join(map(self.expression, expression.iterate(flat=False)))
        target = self._find(expression)
        if target is None:
            return str(expression)
        if target.path not in self._exported:
            if isinstance(target, griffe.Attribute) and "TypeVar(" not in str(target.value):
                return self.expression(target.value)
            if isinstance(target, griffe.Class) and target not in self.unexported:
                self.unexported.append(target)
        return target.name.lstrip("_")

    def attribute(self, attribute: griffe.Attribute) -> str:
        """Return sentences, because a block of code for each field would double a page's length."""
        sentences = []
        if attribute.annotation is not None and str(attribute.annotation) != "TypeAlias":
            sentences.append(f"Type: `{self.expression(attribute.annotation)}`.")
        is_declared = {"class-attribute", "module-attribute"} & attribute.labels
        value = attribute.value
        if is_declared and value is not None and not isinstance(value, griffe.ExprCall):
            label = "Default" if sentences else "Value"
            sentences.append(f"{label}: `{self.expression(value)}`.")
        return " ".join(sentences)

    def call(self, name: str, parameters: griffe.Parameters, returns: str = "") -> str:
        words = list(self._parameters(parameters))
        ending = f") -> {returns}" if returns else ")"
        if len(line := f"{name}({', '.join(words)}{ending}") <= _WIDTH or not words:
            return line
        return "\n".join([f"{name}(", *(f"    {word}," for word in words), ending])

    def function(self, name: str, function: griffe.Function) -> str:
        return "\n".join(
            self.call(name, form.parameters, self.expression(form.returns))
            for form in function.overloads or [function]
        )

    def _parameters(self, parameters: griffe.Parameters) -> Iterator[str]:
        previous = None
        for parameter in self._without_unpack(parameters):
            kind = parameter.kind
            if parameter.name in ("self", "cls") or parameter.name.startswith("_"):
                continue
            if previous == ParameterKind.positional_only != kind:
                yield "/"
            if kind == ParameterKind.keyword_only != previous != ParameterKind.var_positional:
                yield "*"
            previous = kind
            stars = _STARS.get(kind, "") if kind else ""
            word = stars + parameter.name
            if parameter.annotation is not None:
                word += f": {self.expression(parameter.annotation)}"
            if parameter.default is not None and not stars:
                is_call = isinstance(parameter.default, griffe.ExprCall)
                word += f" = {'...' if is_call else self.expression(parameter.default)}"
            yield word
        if previous == ParameterKind.positional_only:
            yield "/"

    def _without_unpack(self, parameters: griffe.Parameters) -> Iterator[griffe.Parameter]:
        """Spell out `**settings: Unpack[Settings]` as keywords."""
        for parameter in parameters:
            annotation = parameter.annotation
            if (
                isinstance(annotation, griffe.ExprSubscript)
                and str(annotation.left) == "Unpack"
                and isinstance(annotation.slice, griffe.ExprName)
                and (keywords := self._find(annotation.slice))
            ):
                for name, keyword in keywords.attributes.items():
                    yield griffe.Parameter(
                        name,
                        annotation=keyword.annotation,
                        kind=ParameterKind.keyword_only,
                        default="...",
                    )
            else:
                yield parameter

    def _find(self, name: griffe.Expr) -> griffe.Object | None:
        try:
            return resolved(self._modules[name.canonical_path])
        except (KeyError, griffe.AliasResolutionError):
            return None  # It belongs to another package.
