"""Discovery reads installed packages as `importlib.metadata` does."""

import importlib.metadata
import os
import shutil
import sys

import pytest

import xlaplug
from support.machine import Site
from xlaplug._discovery.entry_points import read_entry_points
from xlaplug._discovery.packages import EntryPoint, installed_packages

ENTRY_POINTS = """\
before any group
[acme]
# hidden = os
  plain=os
with spaces = os.path : join.__name__ [one, two]\r

[other]
left-out = os
[acme]
again = os.path:sep
"""


def as_the_library_reads(path):
    packages = importlib.metadata.distributions(path=path)
    points = (x for package in packages for x in package.entry_points.select(group="acme"))
    return {(x.name, x.value, x.load(), str(x.dist.locate_file("a/b.so"))) for x in points}


def as_discovery_reads(path):
    points = read_entry_points(["acme"], path)
    return {(x.name, x.value, x.load(), str(x.package.locate_file("a/b.so"))) for x in points}


@pytest.mark.parametrize(
    ("entry", "metadata"),
    [
        ("site", "acme-1.0.dist-info"),
        ("site", "Acme-1.0.DIST-INFO"),
        ("site", "acme.egg-info"),
        ("acme-1.0.egg", "EGG-INFO"),
        ("site.zip", "acme-1.0.dist-info"),
    ],
)
def test_each_layout_gives_what_the_library_gives(tmp_path, entry, metadata):
    site = Site(tmp_path / entry.removesuffix(".zip"))
    site.file(f"{metadata}/entry_points.txt", ENTRY_POINTS)
    site.file("old-1.0.egg-info", "This is a file.")
    site.file("bare-1.0.dist-info/METADATA")
    if entry.endswith(".zip"):
        shutil.make_archive(site.root, "zip", site.root)
    path = [str(tmp_path / "absent"), str(tmp_path / entry)]
    assert len(as_discovery_reads(path)) == 3
    assert as_discovery_reads(path) == as_the_library_reads(path)


def test_an_empty_entry_is_the_working_directory(tmp_path, monkeypatch):
    Site(tmp_path).package("acme", ENTRY_POINTS)
    monkeypatch.chdir(tmp_path)
    assert as_discovery_reads([""]) == as_the_library_reads([""]) != set()


def test_packages_of_an_import_hook_are_found(tmp_path, monkeypatch):
    Site(tmp_path).package("acme", ENTRY_POINTS)

    class Finder:
        def find_spec(self, *_):
            return None

        def find_distributions(self, context):
            return [importlib.metadata.Distribution.at(tmp_path / "acme-1.0.dist-info")]

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    assert as_discovery_reads([]) == as_the_library_reads([]) != set()


def test_a_package_that_is_installed_later_is_found(tmp_path):
    assert not list(installed_packages([str(tmp_path)]))
    Site(tmp_path).package("acme", "[acme]\nname = os:sep")
    (package,) = installed_packages([str(tmp_path)])
    assert package.read_text("entry_points.txt") == "[acme]\nname = os:sep"
    assert EntryPoint("acme", "name", "os:sep", package).load() == os.sep


@pytest.mark.parametrize("entry", [None, b"."])
def test_an_entry_that_python_skips_is_skipped(monkeypatch, entry):
    plugins = xlaplug.list_plugins()
    monkeypatch.setattr(sys, "path", [entry, *sys.path])
    assert xlaplug.list_plugins() == plugins
