from xlaplug.conformance import abi
from xlaplug.conformance.bench import Bench
from xlaplug.conformance.raw import (
    FIRST_SLOT,
    expect,
    expect_equal,
    table_address,
    words,
)
from xlaplug.conformance.registry import Needs, rule
from xlaplug.runtime.custom_calls import executable_ranges

# The least size of the table from each of these versions on.
_SIZES = {58: 848, 81: 984, 112: 1144}


@rule(1, "The library loads, and GetPjrtApi gives a table of major version 0.", Needs.TABLE)
def loads(b: Bench) -> None:
    expect_equal(b.api.major, 0, "The major version")


@rule(2, "GetPjrtApi gives the same table each time.", Needs.TABLE)
def is_stable(b: Bench) -> None:
    expect(table_address(b.choice.library) == b.api.table, "A second call gave another table.")


@rule(3, "The version has its struct_size set and a positive minor number.", Needs.TABLE)
def version_is_whole(b: Bench) -> None:
    expect(b.api.version_size >= 24, f"Its struct_size is {b.api.version_size}, under 24.")
    expect(b.api.minor > 0, f"The minor version is {b.api.minor}.")


@rule(4, "The table is whole slots, and as long as its version says.", Needs.TABLE)
def size_fits_version(b: Bench) -> None:
    least = max((size for minor, size in _SIZES.items() if minor <= b.api.minor), default=0)
    expect(b.api.size % 8 == 0 and b.api.size < 2**14, f"Its struct_size is {b.api.size}.")
    expect(b.api.size >= least, f"It has {b.api.size} bytes, and 0.{b.api.minor} has {least}.")


@rule(
    5,
    "No slot is null: callers do not look, so an absent function returns UNIMPLEMENTED.",
    Needs.TABLE,
)
def no_null_slot(b: Bench) -> None:
    pairs = zip(abi.function_names(), b.api.slots, strict=False)
    empty_slots = [f"PJRT_{name}" for name, slot in pairs if not slot]
    expect(not empty_slots, f"These are null: {', '.join(empty_slots)}.")


@rule(6, "Every slot that is set points at code.", Needs.TABLE)
def slots_hold_code(b: Bench) -> None:
    code = executable_ranges()
    for number, slot in enumerate(b.api.slots):
        expect(not slot or any(slot in span for span in code), f"Slot {number} is {slot:#x}.")


@rule(7, "The chain of extensions ends, and each is sized and of a type of its own.", Needs.TABLE)
def extensions_end(b: Bench) -> None:
    link, types = b.api.extensions, set()
    while link:
        size, kind, link = words(link, 3)
        expect(24 <= size < 2**14, f"An extension's struct_size is {size}.")
        expect(kind % 2**32 not in types, f"The type {kind % 2**32} comes twice, or in a loop.")
        types.add(kind % 2**32)


@rule(8, "Initializing succeeds, and leaves the table as it was.", Needs.INITIALIZED)
def initializes(b: Bench) -> None:
    now = words(b.api.table, len(b.api.slots) + FIRST_SLOT)[FIRST_SLOT:]
    expect(now == b.api.slots, "The table changed, and callers may have copied it.")
