"""Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec

from support.jobs import require


@contextmanager
def chromium():
    program = shutil.which("chromium")
    require(program and find_spec("playwright"), "chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Only loopback resolves, so the browser's own services reach nothing either.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[rules])
