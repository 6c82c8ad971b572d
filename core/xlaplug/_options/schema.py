from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xlaplug._base.text import short_repr
from xlaplug._options import values
from xlaplug._options.source import Source, SourceKind
from xlaplug._options.values import Kind, Value
from xlaplug.errors import InvalidArgumentError
from xlaplug.host import getenv

# While a client is being created, this holds the options that the caller has set. Their variables
# are not read, even by a plugin's hook, so that a bad value in one does no harm.
overridden: ContextVar[Collection[str]] = ContextVar("overridden", default=())


@dataclass(frozen=True)
class Unchecked:
    """Wraps the value of an option, or a choice, that is newer than the plugin's schema.

    An example is `create_client("acme", {"new_option": Unchecked(3)})`. The type of an option that
    the schema has is still checked.

    Attributes:
        value: The value to send to the library.
    """

    value: object


@dataclass(frozen=True)
class EnvVar:
    """An environment variable whose value must be translated to set an `Option`.

    An example is `EnvVar("ACME_POOL_MB", int, lambda mib: mib << 20)`.

    Attributes:
        name: The name of the variable.
        type: The type that its text is read as: `str`, `int`, `float`, `bool` or `list`.
        convert: A function from that value to the option's. If it returns None, the variable does
            not set the option.
    """

    name: str
    type: Kind
    convert: Callable[[Any], object]


@dataclass(frozen=True)
class Option:
    """One create option in a plugin's `option_schema`.

    The declaration serves validation, the flag `-o`, the variable `XLAPLUG_<PLUGIN>_<OPTION>` and
    `xlaplug info`.

    Attributes:
        name: The name that the library knows the option by.
        type: `str`, `int`, `float`, `bool` or `list`, which is a list of integers.
        help: A sentence for `xlaplug info`.
        minimum: The least value that is allowed. It bounds each element of a list.
        maximum: The greatest value that is allowed. It bounds each element of a list.
        choices: The only values that are allowed, if there are any. Text matches in any letter
            case.
        env: Further variables that set the option, each as a name or an `EnvVar`. The first that is
            set is used.

    Raises:
        InvalidArgumentError: The declaration is wrong.
    """

    name: str
    type: Kind
    help: str = ""
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[Value] = ()
    env: Sequence[str | EnvVar] = ()

    def __post_init__(self) -> None:
        if self.type == list[int]:
            object.__setattr__(self, "type", list)
        if self.type not in values.KIND_NAMES:
            raise InvalidArgumentError(
                f"Option {self.name!r} has the type {self.type!r}.",
                hint="Use str, int, float, bool or list.",
            )
        if isinstance(self.env, str | EnvVar):
            object.__setattr__(self, "env", (self.env,))
        if hint := self._declaration_hint():
            raise InvalidArgumentError(
                f"Option {self.name!r} has an invalid declaration.", hint=f"{hint}."
            )

    def _declaration_hint(self) -> str | None:
        bounds = [bound for bound in (self.minimum, self.maximum) if bound is not None]
        if not isinstance(self.name, str) or not self.name:
            return "Give it a name"
        if not all(isinstance(bound, int | float) for bound in bounds) or bounds != sorted(bounds):
            return "Make minimum and maximum numbers, in that order"
        if not isinstance(self.choices, list | tuple) or any(
            type(choice) is not self.type for choice in self.choices
        ):
            return f"Make choices a list, each of them {values.KIND_PHRASES[self.type]}"
        if not isinstance(self.env, list | tuple) or not all(
            isinstance(entry, str)
            or (isinstance(entry, EnvVar) and entry.type in values.KIND_NAMES)
            for entry in self.env
        ):
            return "Make env a list of variables' names, or of EnvVars of an option's type"
        return None

    @property
    def _variables(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.env]

    def from_env(self) -> Value | None:
        """Return the checked value that the variables in `env` give, or None if none is set.

        Raises:
            InvalidArgumentError: A variable's value is not valid for this option.
        """
        found = self._read_env()
        return found[0] if found else None

    def _read_env(self) -> tuple[Value, Source] | None:
        for entry in () if self.name in overridden.get() else self.env:
            variable = entry if isinstance(entry, EnvVar) else EnvVar(entry, self.type, lambda x: x)
            if text := getenv(variable.name):
                source = Source(SourceKind.VARIABLE, variable.name)
                read = read_text(self.name, text, variable.type, source)
                try:
                    value = variable.convert(read)
                except Exception as failure:
                    problem = f"cannot be converted ({failure!r})"
                    raise _option_error(self.name, read, source, problem) from failure
                if value is not None:
                    return self._check(value, source), source
        return None

    def _check(self, value: object, source: Source) -> Value:
        typed = self._check_type(value, source)
        if self.choices:
            return self._match_choice(typed, source)
        for number in typed if isinstance(typed, list) else [typed]:
            if not isinstance(number, str) and not self._in_range(number):
                raise _option_error(self.name, typed, source, f"must be {self._range_phrase()}")
        return typed

    def _check_type(self, value: object, source: Source) -> Value:
        plain = values.widen(read_value(self.name, value, source), self.type)
        if type(plain) is self.type:
            return plain
        problem = f"must be {values.KIND_PHRASES[self.type]}, not {type(plain).__name__}"
        try:
            intended = values.parse(str(plain).removesuffix(".0"), self.type)
        except ValueError:
            raise _option_error(self.name, plain, source, problem) from None
        raise _option_error(self.name, plain, source, problem, f"Pass {short_repr(intended)}.")

    def _match_choice(self, value: Value, source: Source) -> Value:
        if value in self.choices:
            return value
        for choice in self.choices:
            if str(choice).lower() == str(value).strip().lower():
                return choice
        listed = ", ".join(map(str, self.choices))
        raise _option_error(self.name, value, source, f"must be one of {listed}")

    def _in_range(self, number: float) -> bool:
        # The comparisons are written so that NaN fails them.
        return (self.minimum is None or number >= self.minimum) and (
            self.maximum is None or number <= self.maximum
        )

    def _range_phrase(self) -> str:
        bounds = (("at least", self.minimum), ("at most", self.maximum))
        return " and ".join(f"{words} {bound}" for words, bound in bounds if bound is not None)


def read_text(name: str, text: str, kind: Kind, source: Source) -> Value:
    try:
        return values.parse(text, kind)
    except ValueError:
        raise _option_error(name, text, source, f"must be {values.KIND_PHRASES[kind]}") from None


def read_value(name: str, value: object, source: Source) -> Value:
    try:
        return values.normalize(value)
    except ValueError as problem:
        raise _option_error(name, value, source, str(problem)) from None


def _option_error(
    name: str, value: object, source: Source, problem: str, hint: str = "Correct or remove it."
) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Option {name[:100]} is {short_repr(value)} (from {source}) but {problem}.",
        hint=hint,
        variable=source.variable,
        options=[name],
    )
