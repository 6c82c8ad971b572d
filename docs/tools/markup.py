"""The parts of a reference page, and the links between them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

_NOTICE = "<!-- docs/tools/reference.py writes this page. Edit the source, and run it. -->"
# A fenced block and a link are matched too, so that nothing inside them becomes a link.
_MENTION = re.compile(
    r"(?s:```.*?```)|\[[^\]]*\]\([^)]*\)"
    r"|`?docs/(?P<path>[\w/-]+\.(?:md|py))(?P<anchor>#[\w-]+)?`?|`(?P<name>[^`]+)`"
)


def fenced(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


def bullet(term: str, description: str) -> str:
    text = " ".join(description.split())
    return f"- {term}: {text}" if term and text else f"- {term}{text}"


@dataclass
class Section:
    """A heading and its paragraphs. A mention of one of `names` links to it."""

    heading: str
    paragraphs: list[str]
    names: list[str] = field(default_factory=list)
    children: list["Section"] = field(default_factory=list)

    @property
    def url(self) -> str:
        """The anchor that both GitHub and the site give to the heading."""
        return "#" + re.sub(r"[^\w -]", "", self.heading.lower()).replace(" ", "-")

    def walk(self, level: int = 1) -> Iterator[tuple[int, "Section"]]:
        yield level, self
        for child in self.children:
            yield from child.walk(level + 1)

    def contents(self) -> str:
        return ", ".join(f"[{x.heading}]({x.url})" for x in self.children)


def render(pages: Mapping[str, Section]) -> dict[str, str]:
    """Return the Markdown of each page, by its file name.

    A mention links to a member of its own class, or else to a name on its own page, or else to the
    first page that has the name.
    """
    targets = {file: dict(_targets(file, page)) for file, page in pages.items()}
    shared = {name: url for file in reversed(targets) for name, url in targets[file].items()}
    rendered = {}
    for file, page in pages.items():
        on_page = {name: url.removeprefix(file) for name, url in targets[file].items()}
        parts = []
        for level, section in page.walk():
            if level <= 2:
                members = {x.names[-1].split(".")[-1]: x.url for x in section.children if x.names}
                links = shared | on_page | members
            elsewhere = {name: url for name, url in links.items() if url != section.url}
            parts.append(f"{'#' * level} {section.heading}")
            parts += (_linked(text, elsewhere) for text in section.paragraphs if text)
            if level == 1 and len(page.children) > 3:
                parts.append(f"**On this page:** {page.contents()}")
        # MkDocs takes a page's title from its first line, so the notice comes second.
        parts.insert(1, _NOTICE)
        rendered[file] = "\n\n".join(parts) + "\n"
    return rendered


def _targets(file: str, page: Section) -> Iterator[tuple[str, str]]:
    seen = set()
    for _, section in page.walk():
        if section.url in seen:
            raise ValueError(f"Two headings of {file} have the anchor {section.url}. Rename one.")
        seen.add(section.url)
        yield from ((name, file + section.url) for name in section.names)


def _linked(text: str, links: Mapping[str, str]) -> str:
    def link(found: re.Match[str]) -> str:
        if found["path"]:
            return f"[{found['path']}](../{found['path']}{found['anchor'] or ''})"
        name = (found["name"] or "").removesuffix("()")
        # A plain word such as `diff` or `empty` often means something else.
        is_plain = re.fullmatch("[a-z]+", name)
        return f"[{found[0]}]({links[name]})" if name in links and not is_plain else found[0]

    return _MENTION.sub(link, text)
