"""Builds the page as a tree, so that a string can only ever become text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None


def element(tag: str, /, *children: Content, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and `class_` for `class`. None is left out."""
    node = Element(tag)
    for name, value in attributes.items():
        if value is not None:
            node.set(name.rstrip("_").replace("_", "-"), str(value))
    for child in children:
        if isinstance(child, Element):
            node.append(child)
        elif child and len(node):
            node[-1].tail = (node[-1].tail or "") + child
        elif child:
            node.text = (node.text or "") + child
    return node


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def heading(
    command: str, state: str, verdict: str, facts: Iterable[tuple[str, Content]]
) -> Element:
    """`state` is the class that colours the verdict."""
    title = element("h1", verdict, class_=state)
    return element("header", element("p", command, class_="command"), title, fields(facts))


def fields(pairs: Iterable[tuple[str, Content]]) -> Element:
    """Return a list of named values, without those that are None."""
    rows = ((element("dt", x), element("dd", value)) for x, value in pairs if value is not None)
    return element("dl", *(part for row in rows for part in row))


def code(text: str | None) -> Element | None:
    return element("code", text) if text else None


def folded(summary: str, content: Element, *, is_open: bool = False) -> Element:
    return element("details", element("summary", summary), content, open="" if is_open else None)


def section(title: str, *content: Content) -> Element:
    return element("section", element("h2", title), *content)


def sentences(title: str, items: Sequence[str]) -> Element | None:
    if not items:
        return None
    return section(title, element("ul", *(element("li", x) for x in items), class_="sentences"))


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    head = element("tr", *(element("th", x, scope="col") for x in headings))
    body = (element("tr", *(element("td", cell) for cell in row)) for row in rows)
    return element("table", element("thead", head), element("tbody", *body), class_="list")
