"""The rules of `xlaplug check` that read what a kernel computed, so only a real GPU passes them."""

_NUMBERS = {
    "compiling": (2, 3, 18),
    "running": (1, 2, 3, 4, 6, 8, 12, 13),
    "numerics": range(1, 11),
    "donation": (1, 4),
    "serialization": (1, 2, 3),
    "multidevice": (3, 5, 6, 7),
    "threads": (3, 4),
}
COMPUTED_RULES = frozenset(f"{group}-{n}" for group, numbers in _NUMBERS.items() for n in numbers)

# This rule's loop ends on a computed condition, so it never ends on the simulated driver.
ENDLESS_RULE = "numerics-10"
