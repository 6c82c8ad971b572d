"""Writes the report of `diff` or of `check --operators` as one self-contained HTML page."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from typing import Any
from xml.etree import ElementTree

from xlaplug._base import escaping, files
from xlaplug._compare.page import check, diff
from xlaplug._compare.page.markup import element
from xlaplug._discovery.hooks import absolute_path
from xlaplug.errors import FailedPreconditionError


def write_page(report: Mapping[str, Any], path: str) -> None:
    """Write the page atomically. `report` is the command's JSON document."""
    target, page = absolute_path(path), _render(report)
    try:
        with files.replacing([target.parent]) as replacement, replacement.open(target) as file:
            file.write(page.encode())
    except OSError as failure:
        raise FailedPreconditionError(
            f"Cannot write {path}: {failure.strerror or failure}.",
            hint=files.write_hint(failure, "choose another place"),
        ) from None


def _render(report: Mapping[str, Any]) -> str:
    command = diff if "culprits" in report else check
    style = resources.files(__name__).joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    # The page has no script, and the browser may load nothing but this one style sheet.
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=policy),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", command.title(report)),
        element("style", style),
    )
    page = element("html", head, element("body", element("main", *command.body(report))), lang="en")
    markup = ElementTree.tostring(page, "unicode", method="html")
    return escaping.printable(f"<!DOCTYPE html>\n{markup}\n")
