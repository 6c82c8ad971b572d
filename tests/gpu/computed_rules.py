"""The rules of `xlaplug check` that read what a kernel computed, so only a real GPU passes them."""

_NUMBERS = {
    "compiling": (2, 3, 18),
    "running": (1, 2, 3, 4, 6, 8, 12, 13),
    "numerics": range(1, 28),
    "donation": (1, 4),
    "serialization": (1, 2, 3),
    "multidevice": (3, 5, 6, 7, 9),
    "threads": (3, 4),
    "aot": (2, 3),
}
COMPUTED_RULES = frozenset(f"{group}-{n}" for group, numbers in _NUMBERS.items() for n in numbers)

# These do not get as far as a result on the simulated driver. The first has a loop that ends on a
# computed condition, and the second needs cuDNN's convolutions.
UNFINISHED_RULES = frozenset({"numerics-10", "numerics-16"})
