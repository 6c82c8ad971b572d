"""The table of functions that `GetPjrtApi` returns, and its extensions."""

from xlaplug._runtime.custom_calls import executable_ranges
from xlaplug.conformance import _abi
from xlaplug.conformance._expect import Unsupported, expect, expect_equal
from xlaplug.conformance._harness import Harness
from xlaplug.conformance._raw import array_at, table_address
from xlaplug.conformance._registry import Needs, rule

# The minimum size of the table from each of these versions on.
_SIZES = {58: 848, 81: 984, 112: 1144}
# The profiler's table has its size, a private pointer and eight functions.
_PROFILER_WORDS = 10


def _extensions(h: Harness) -> dict[int, int]:
    """Return the address of each extension, by its type."""
    link, found = h.api.extensions, {}
    while link:
        extension = _abi.struct_type("Extension_Base").from_address(link)
        size, kind = extension.struct_size, extension.type
        expect(24 <= size < 2**14, f"An extension's struct_size is {size}.")
        expect(kind not in found, f"The type {kind} appears twice, or the chain has a loop.")
        found[kind], link = link, extension.next
    return found


def _profiler_table(h: Harness) -> int:
    """Return the address of the profiler's functions, or 0 if the plugin has none."""
    if not (address := _extensions(h).get(_abi.enum_values("Extension_Type")["Profiler"])):
        return 0
    size, _, _, table = array_at(address, 4)
    expect(size >= 32, f"The profiler extension's struct_size is {size}.")
    return int(table)


@rule(1, "The library loads, and GetPjrtApi gives a table of major version 0.", Needs.TABLE)
def loads(h: Harness) -> None:
    expect_equal(h.api.version.major_version, 0, "The major version")


@rule(2, "GetPjrtApi gives the same table each time.", Needs.TABLE)
def is_stable(h: Harness) -> None:
    with h.api.stopwatch.timing():
        address = table_address(h.choice.library)
    expect(address == h.api.address, "A second call gave another table.")


@rule(3, "The version has its struct_size set and a positive minor number.", Needs.TABLE)
def version_is_set(h: Harness) -> None:
    size, minor = h.api.version.struct_size, h.api.version.minor_version
    expect(size >= 24, f"The version's struct_size is {size}, which is less than 24.")
    expect(minor > 0, f"The minor version is {minor}.")


@rule(4, "The table's size is a multiple of 8, and fits its version.", Needs.TABLE)
def size_fits_version(h: Harness) -> None:
    size, minor = h.api.size, h.api.version.minor_version
    least = max((_SIZES[since] for since in _SIZES if since <= minor), default=0)
    expect(size % 8 == 0 and size < 2**14, f"The table's struct_size is {size}.")
    expect(size >= least, f"The table has {size} bytes, but version 0.{minor} needs {least}.")


@rule(5, "No slot is null, because callers do not check for that.", Needs.TABLE)
def no_null_slot(h: Harness) -> None:
    pairs = zip(_abi.function_names(), h.api.slots, strict=False)
    null = [f"PJRT_{name}" for name, slot in pairs if not slot]
    expect(not null, f"{', '.join(null)} must return UNIMPLEMENTED instead of being null.")


@rule(6, "Every slot that is set points at code.", Needs.TABLE)
def slots_hold_code(h: Harness) -> None:
    code = executable_ranges()
    for number, slot in enumerate(h.api.slots):
        expect(not slot or any(slot in span for span in code), f"Slot {number} is {slot:#x}.")


@rule(7, "The extension chain ends, and has valid sizes and distinct types.", Needs.TABLE)
def extensions_end(h: Harness) -> None:
    _extensions(h)


@rule(8, "Initializing succeeds, and does not change the table.", Needs.INITIALIZED)
def initializes(h: Harness) -> None:
    expect(h.api.read_slots() == h.api.slots, "The table changed, and callers may have copied it.")


@rule(9, "The profiler extension has a table with its first eight functions.", Needs.TABLE)
def profiler(h: Harness) -> None:
    if not (table := _profiler_table(h)):
        raise Unsupported("The plugin has no profiler.")
    (size,) = array_at(table, 1)
    expect(size >= 8 * _PROFILER_WORDS, f"The profiler's table has only {size} bytes.")
    expect(all(array_at(table, _PROFILER_WORDS)[2:]), "A function of the profiler is null.")


@rule(10, "A profiler's table, if there is one, has the size that JAX 0.10 accepts.", Needs.TABLE)
def profiler_size(h: Harness) -> None:
    if table := _profiler_table(h):
        (size,), wanted = array_at(table, 1), 8 * _PROFILER_WORDS
        expect(size >= wanted, f"The profiler's table has only {size} bytes.")
        if size > wanted:
            raise Unsupported(f"The profiler's table is a later one of {size} bytes, not {wanted}.")
