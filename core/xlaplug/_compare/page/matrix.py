"""The table of verdicts, with a row for each operation and a column for each dtype."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from xlaplug._compare.page.markup import element, section

# Each state has a sign of its own, so that the table can be read without its colours.
_STATES = {
    "fail": ("\N{MULTIPLICATION X}", "fail"),
    "known": ("!", "known failure"),
    "unsupported": ("\N{EMPTY SET}", "unsupported"),
    "pass": ("\N{CHECK MARK}", "pass"),
}
_KINDS = ("bool", "int", "uint", "bfloat", "float", "complex")


def state_of(result: Mapping[str, Any]) -> str:
    is_known = result["verdict"] == "fail" and result.get("known") is not None
    return "known" if is_known else str(result["verdict"])


def matrix(
    results: Sequence[Mapping[str, Any]], anchors: Mapping[tuple[str, str], str]
) -> Element | None:
    """`anchors` has the id of the element that explains a cell. Rows with a fault come first."""
    if not results:
        return None
    dtypes = sorted({x["dtype"] for x in results}, key=_dtype_order)
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        rows.setdefault(result["operation"], {})[result["dtype"]] = state_of(result)
    head = element(
        "tr",
        element("th", "Operation", scope="col"),
        *(element("th", element("span", x), scope="col") for x in dtypes),
    )
    body = element("tbody")
    for name in sorted(rows, key=lambda x: (min(map(list(_STATES).index, rows[x].values())), x)):
        cells = (_cell(name, x, rows[name].get(x), anchors.get((name, x))) for x in dtypes)
        body.append(element("tr", element("th", name, scope="row"), *cells))
    grid = element("table", element("thead", head), body, class_="matrix")
    return section("Operations and dtypes", _legend(Counter(map(state_of, results))), grid)


def _dtype_order(dtype: str) -> tuple[int, int, str]:
    kind = next((i for i, x in enumerate(_KINDS) if dtype.startswith(x)), len(_KINDS))
    bits = re.search(r"\d{1,3}", dtype)
    return kind, int(bits[0]) if bits else 0, dtype


def _cell(operation: str, dtype: str, state: str | None, anchor: str | None) -> Element:
    if state is None:
        return element("td")
    sign, words = _STATES[state]
    label = f"{operation}, {dtype}: {words}"
    content = element("a", sign, href=f"#{anchor}", aria_label=label) if anchor else sign
    return element("td", content, class_=state, title=label, aria_label=words)


def _legend(counts: Mapping[str, int]) -> Element:
    items = [
        element("li", element("span", sign, class_=state), f"{counts[state]:,} {words}")
        for state, (sign, words) in _STATES.items()
        if state in counts
    ]
    return element("ul", *items, element("li", element("span"), "not run"), class_="legend")
