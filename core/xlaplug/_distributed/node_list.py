"""Reads Slurm's compressed lists without expanding them, because one can name millions."""

import re

_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_GROUP = rf"\[({_RANGE}(?:,{_RANGE})*+)\]"
_NAME = re.compile(rf"(?:[^\[\],\s]|{_GROUP})++")


def parse_nodes(text: str) -> tuple[str, int]:
    """Return the first name and the count in text such as `a[01-04],b9`, or raise ValueError."""
    names = [match[0] for match in _NAME.finditer(text)]
    if not names or re.search(r"[\[\]]", _NAME.sub("", text)):
        raise ValueError(text)
    first = re.sub(_GROUP, lambda group: re.split("[,-]", group[1])[0], names[0])
    return first, sum(map(_count, names))


def _count(name: str) -> int:
    count = 1
    for group in re.findall(_GROUP, name):
        bounds = [[int(bound) for bound in part.split("-")] for part in group.split(",")]
        count *= sum(ends[-1] - ends[0] + 1 for ends in bounds)
        if any(ends[-1] < ends[0] for ends in bounds) or count > 2**31:
            raise ValueError(name)
    return count


def tasks_on_node(text: str, node: int) -> int:
    """Read one node's entry in counts such as `4(x2),3`, or raise ValueError."""
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", part.strip())
        if not match or node < 0:
            break
        node -= int(match[2] or 1)
        if node < 0:
            return int(match[1])
    raise ValueError(text)
