"""One view of an operation in StableHLO or in HLO, so that each check is written once."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

Groups: TypeAlias = list[list[int]]


class Value(NamedTuple):
    """An array's type. `dtype` is NumPy's name, or empty. A dynamic size is given as its bound."""

    dtype: str
    sizes: tuple[int, ...] = ()
    is_dynamic: bool = False

    def __str__(self) -> str:
        return f"{self.dtype}[{'<=' * self.is_dynamic}{','.join(map(str, self.sizes))}]"


class Operation(ABC):
    """`opcode` is spelled as in HLO. The start of an asynchronous operation has its plain name."""

    opcode: str

    @abstractmethod
    def __str__(self) -> str:
        """Say what and where it is, as in `all_reduce on line 3`."""

    @abstractmethod
    def operands(self) -> list[Value]:
        """Tuples are flattened, here and in `results`."""

    @abstractmethod
    def results(self) -> list[Value]: ...

    @abstractmethod
    def constant_operand(self, index: int) -> int | None:
        """Return the operand's value if it is a constant 32-bit integer."""

    @abstractmethod
    def number(self, name: str) -> int:
        """Return an integer or a flag by its name in StableHLO, or 0 if it is not stated."""

    @abstractmethod
    def groups(self) -> Groups:
        """Return the replica groups, in whichever form they are stated."""

    @abstractmethod
    def pairs(self) -> Groups:
        """Return the pairs of a source and a target."""

    @abstractmethod
    def target(self) -> str:
        """Return the name that a custom call calls."""

    @abstractmethod
    def has_named_sharding(self) -> bool:
        """Whether its HLO sharding names the axes of a mesh, as in the dumps of JAX 0.12."""

    @abstractmethod
    def lacks_data(self) -> bool:
        """Whether a constant's values were left out."""
