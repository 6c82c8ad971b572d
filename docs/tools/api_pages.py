"""The reference pages of the Python API, from its docstrings and stubs."""

import ast
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe
from markup import Section, bullet, fenced
from signatures import Signatures, resolved

from xlaplug import Option

# Only xlaplug makes these, so their constructors are private.
_NOT_CONSTRUCTED = {
    *("Buffer", "Checkup", "Client", "CompiledProgram", "Coordinator", "Device", "Executable"),
    *("LoadedLibrary", "Loader", "Memory", "Package", "ShardedArray", "ShardedExecutable"),
    *("Model", "Program", "Store"),
}
_TITLES = {"parameters": "Arguments", "other parameters": "Keyword arguments"}


class _AllFields(griffe.Extension):
    """Adds the fields that griffe misses, such as those of `self.a, self.b = pair`."""

    def on_class_members(self, *, node: Any, cls: griffe.Class, **_: Any) -> None:
        known = {*cls.members, *(dir(Exception) if "Exception" in map(str, cls.bases) else ())}
        for part in ast.walk(node):
            match part:
                case ast.Attribute(ast.Name("self"), name, ast.Store()) if name not in known:
                    cls.set_member(name, griffe.Attribute(name))


class ApiPages:
    """Reads the source under `root`. Only the plugins are imported, for their option schemas.

    Attributes:
        pages: Each page, by its file name.
        undocumented: The public names that have no docstring.
    """

    def __init__(self, root: Path) -> None:
        loader = griffe.GriffeLoader(
            search_paths=[root / "core", root / "plugins"],
            docstring_parser="google",
            docstring_options={"warnings": False, "returns_multiple_items": False},
            allow_inspection=False,
            extensions=griffe.load_extensions(_AllFields()),
        )
        core, plugins = (resolved(loader.load(name)) for name in ("xlaplug", "xlaplug_plugins"))
        modules = [core, *_public_modules(core)]
        vendors = _public_modules(plugins)
        self._exported = {x.path for module in modules + vendors for _, x in _exports(module)}
        self._signatures = Signatures(loader.modules_collection, self._exported)
        self.undocumented: list[str] = []
        self.pages = {f"{module.name}.md": self._page(module) for module in modules}
        self.pages["plugins.md"] = Section(
            "xlaplug_plugins",
            [self._summary(plugins.path, plugins), "docs/hardware.md says how to use them."],
            children=[self._plugin(x, *export) for x in vendors for export in _exports(x)],
        )

    def _page(self, module: griffe.Object) -> Section:
        unexported = self._signatures.unexported
        count = len(unexported)
        page = Section(module.path, [self._summary(module.path, module)], [module.path])
        for name, item in _exports(module):
            # `xlaplug.errors` has its own page, and `xlaplug.checks.shell` does not.
            if not (item.is_module and module.parent is None):
                page.children.append(self._section(module.path, name, item))
        while count < len(unexported):
            kind, count = unexported[count], count + 1
            page.children.append(self._section(module.path, kind.name.lstrip("_"), kind))
        return page

    def _section(self, module: str, name: str, item: griffe.Object) -> Section:
        path = f"{module}.{name}"
        section = Section(f"`{name}`", [], [path, path.removeprefix("xlaplug."), name])
        shown = name if item.parent and item.parent.is_class else path
        members: Iterator[tuple[str, griffe.Object]] = iter(())
        if isinstance(item, griffe.Function):
            section.paragraphs.append(fenced("python", self._signatures.function(shown, item)))
        elif isinstance(item, griffe.Attribute):
            section.paragraphs.append(self._signatures.attribute(item))
        elif isinstance(item, griffe.Class):
            section.paragraphs += self._class_header(path, item)
            members = self._members(item)
        else:
            members = _exports(item)
        section.paragraphs.append(self._summary(path, item))
        section.children = [self._section(module, f"{name}.{key}", x) for key, x in members]
        if item.is_class and _is_constructed(item) and "__init__" in item.members:
            section.paragraphs.append(_prose(item["__init__"].docstring))
        return section

    def _class_header(self, path: str, kind: griffe.Class) -> Iterator[str]:
        if kind.path not in self._exported:
            yield "xlaplug makes these objects. The class is not exported."
            return
        header = f"class {path}"
        if _is_constructed(kind) and (parameters := self._constructor(kind)):
            header = self._signatures.call(header, parameters)
        inherited = self._inherited(kind)
        constants = (
            f"    {name} = {x.value}"
            for name, x in kind.members.items()
            if name in inherited
            and name[0] != "_"
            and isinstance(x, griffe.Attribute)
            and isinstance(x.value, str)
        )
        yield fenced("python", "\n".join([header, *constants]))
        private = {base.name for base in kind.mro() if base.path not in self._exported}
        bases = (str(x) for x in kind.bases if str(x).split(".")[-1] not in private)
        if (names := [f"`{name}`" for name in bases]) == ["`NamedTuple`"]:
            yield "A named tuple."
        elif names:
            yield f"A subclass of {' and '.join(names)}."

    def _constructor(self, kind: griffe.Class) -> griffe.Parameters:
        if "NamedTuple" in map(str, kind.bases):
            fields = (x for x in kind.members.values() if isinstance(x, griffe.Attribute))
            return griffe.Parameters(
                *(
                    griffe.Parameter(x.name, annotation=x.annotation, default=x.value)
                    for x in fields
                    if "property" not in x.labels
                )
            )
        return griffe.Parameters() if "__init__" in self._inherited(kind) else kind.parameters

    def _inherited(self, kind: griffe.Class) -> set[str]:
        """Return the members that a public base describes, unless `kind` describes them again."""
        names = {name for x in kind.mro() if x.path in self._exported for name in x.members}
        described = {name for name, x in kind.members.items() if _docstring(resolved(x))}
        return names - described

    def _members(self, kind: griffe.Class) -> Iterator[tuple[str, griffe.Object]]:
        inherited = self._inherited(kind)
        members = {name: resolved(x) for name, x in kind.all_members.items()}
        for name, member in sorted(members.items(), key=lambda pair: pair[1].is_function):
            is_special = name.endswith("__") and name not in ("__init__", "__post_init__")
            is_public = not name.startswith("_") or name == "__call__"
            if name not in inherited and (is_public or (is_special and member.docstring)):
                yield name, member

    def _summary(self, path: str, item: griffe.Object) -> str:
        if not (text := _docstring(item)):
            self.undocumented.append(path)
        return text

    def _plugin(self, module: griffe.Object, name: str, kind: griffe.Object) -> Section:
        section = self._section(module.path, name, kind)
        if schema := getattr(import_module(module.path), name).option_schema:
            section.paragraphs += ["**Create options**", "\n".join(map(_option, schema))]
        return section


def _public_modules(package: griffe.Object) -> list[griffe.Object]:
    modules = (x for x in package.members.values() if isinstance(x, griffe.Module) and x.exports)
    return sorted((x for x in modules if not x.name.startswith("_")), key=lambda x: x.name)


def _exports(module: griffe.Object) -> Iterator[tuple[str, griffe.Object]]:
    """Functions come first, because they are the ways in."""
    items = {str(name): resolved(module[str(name)]) for name in module.exports or ()}
    return iter(sorted(items.items(), key=lambda pair: not pair[1].is_function))


def _is_constructed(kind: griffe.Object) -> bool:
    return kind.name not in _NOT_CONSTRUCTED or kind.path.startswith("xlaplug.sdk._backend.")


def _docstring(item: griffe.Object) -> str:
    """A field may be described under `Attributes:` in its class."""
    if text := _prose(item.docstring):
        return text
    for section in item.parent.docstring.parsed if item.parent and item.parent.docstring else ():
        if isinstance(section, griffe.DocstringSectionAttributes):
            for field in section.value:
                if item.name in re.split(r",\s*", field.name):
                    return field.description
    return ""


def _prose(docstring: griffe.Docstring | None) -> str:
    parts = []
    for section in docstring.parsed if docstring else ():
        title = f"**{_TITLES.get(section.kind.value, section.kind.value.capitalize())}**"
        if isinstance(section, griffe.DocstringSectionText):
            parts.append(section.value)
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            parts += [f"**{section.title}**", section.value.description]
        elif isinstance(section, griffe.DocstringSectionExamples):
            parts += [
                title,
                *(x if kind == "text" else fenced("python", x) for kind, x in section.value),
            ]
        elif isinstance(section, griffe.DocstringSectionReturns | griffe.DocstringSectionYields):
            parts += [title, *(x.description for x in section.value)]
        elif isinstance(section, griffe.DocstringSectionRaises | griffe.DocstringSectionWarns):
            lines = (bullet(f"`{x.annotation}`", x.description) for x in section.value)
            parts += [title, "\n".join(lines)]
        elif not isinstance(section, griffe.DocstringSectionAttributes):
            parts += [title, "\n".join(bullet(f"`{x.name}`", x.description) for x in section.value)]
    return "\n\n".join(parts)


def _option(option: Option) -> str:
    facts = [option.type.__name__]
    if option.choices:
        facts.append("one of " + ", ".join(f"`{choice}`" for choice in option.choices))
    if option.minimum is not None:
        facts.append(f"at least {option.minimum}")
    if option.maximum is not None:
        facts.append(f"at most {option.maximum}")
    text = option.help
    if variables := [f"`{x if isinstance(x, str) else x.name}`" for x in option.env]:
        which = "the first that is set of " if len(variables) > 1 else ""
        text += f" It is also read from {which}{', '.join(variables)}."
    return bullet(f"`{option.name}` ({'; '.join(facts)})", text)
