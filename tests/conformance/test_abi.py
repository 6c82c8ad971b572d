"""The declarations that are generated from the header agree with the C++ compiler."""

import ctypes
import json
import re
from importlib.resources import files
from itertools import chain

import pytest

from support.fake import cxx
from support.processes import run_cli
from xlaplug import layer
from xlaplug.conformance import _abi
from xlaplug.conformance._harness import buffer_type
from xlaplug.conformance._raw import make_struct
from xlaplug.conformance._registry import all_rules

HEADER = layer.include_path() / "pjrt_c_api.h"

# This uses C that a later header may use, and that the installed one does not.
LATER = """
#include <stddef.h>
#include <stdint.h>
typedef enum { PJRT_Shade_kDark = 0x4, /* or, = 1 } */ PJRT_Shade_kLight, } PJRT_Shade;
struct PJRT_Later_Args {
  size_t struct_size;  // A comment may hold; a { brace.
  uint32_t narrow;
  PJRT_Shade shade;
  bool flag;
  double wide;
  const struct PJRT_Unknown *spaced;
  struct PJRT_Unknown* (*callback)(int first,
                                   void* second);
  union { bool a; int32_t b; };
  union { float c; uint64_t d; };
};
struct PJRT_Odd { size_t struct_size; long double x; };
"""


def fields_of(struct_type):
    for name, field_type in struct_type._fields_:
        yield from fields_of(field_type) if name in struct_type._anonymous_ else [name]


def layout_conditions(c_name):
    struct_type = _abi.struct_type(c_name.removeprefix("PJRT_").removesuffix("_Args"))
    yield f"sizeof({c_name}) == {ctypes.sizeof(struct_type)}"
    for name in fields_of(struct_type):
        field = getattr(struct_type, name)
        yield f"offsetof({c_name}, {name}) == {field.offset}"
        yield f"sizeof({c_name}::{name}) == {field.size}"


def assert_in_cxx(header, conditions, folder):
    lines = [f'#include "{header}"', *(f"static_assert({x});" for x in conditions)]
    (folder / "check.cc").write_text("\n".join(lines))
    cxx("-fsyntax-only", folder / "check.cc")


@pytest.fixture
def other_header(tmp_path, monkeypatch):
    """The path of a header that takes the place of the installed one."""
    caches = (_abi._header, _abi.struct_type, _abi.enum_values, _abi.function_names)
    monkeypatch.setattr(_abi, "include_path", lambda: tmp_path)
    for cached in caches:
        cached.cache_clear()
    yield tmp_path / "pjrt_c_api.h"
    for cached in caches:
        cached.cache_clear()


def test_every_struct_has_the_compilers_offsets_and_sizes(tmp_path):
    names = re.findall(r"^PJRT_DEFINE_STRUCT_TRAITS\(\s*(PJRT_\w+)", HEADER.read_text(), re.M)
    assert len(names) > 120
    conditions = [condition for name in names for condition in layout_conditions(name)]
    for name in _abi.function_names():
        conditions.append(f"PJRT_{name}_Args_STRUCT_SIZE == {_abi.struct_size(name)}")
    for name in (
        "NamedValue",
        "ShapeSpec",
        "Buffer_MemoryLayout_Tiled",
        "Buffer_MemoryLayout_Strides",
    ):
        conditions.append(f"PJRT_{name}_STRUCT_SIZE == {_abi.struct_size(name)}")
    assert_in_cxx(HEADER, conditions, tmp_path)


def test_slots_and_element_types_are_the_compilers(tmp_path):
    names = _abi.function_names()
    conditions = [f"offsetof(PJRT_Api, PJRT_{x}) == {40 + 8 * n}" for n, x in enumerate(names)]
    conditions.append(f"sizeof(PJRT_Api) == {40 + 8 * len(names)}")
    dtypes = {"PRED": "bool", "S4": "int4", "U16": "uint16", "BF16": "bfloat16"}
    dtypes |= {"F8E4M3FN": "float8_e4m3fn", "C64": "complex64", "C128": "complex128"}
    values = [*_abi.enum_values("Buffer_Type").items()]
    values += [(name, buffer_type(dtype)) for name, dtype in dtypes.items()]
    conditions += [f"PJRT_Buffer_Type_{name} == {value}" for name, value in values]
    assert_in_cxx(HEADER, conditions, tmp_path)


def test_the_syntax_of_a_later_header(other_header, tmp_path):
    other_header.write_text(LATER)
    assert len(list(fields_of(_abi.struct_type("Later")))) == 11
    assert_in_cxx(other_header, layout_conditions("PJRT_Later_Args"), tmp_path)
    assert _abi.enum_values("Shade") == {"kDark": 4, "kLight": 5}
    for name, missing in (("Odd", "long double x"), ("Absent", "the struct PJRT_Absent")):
        with pytest.raises(_abi.HeaderError, match=missing):
            _abi.struct_type(name)


def test_a_field_that_the_header_lacks_is_refused():
    with pytest.raises(_abi.HeaderError, match="the field size of PJRT_Program"):
        make_struct("Program", size=1)


def test_a_renamed_field_is_not_blamed_on_the_plugin(site):
    site.file(HEADER.name, HEADER.read_text().replace("int process_index;", "int renamed;"))
    patch = "import pathlib, xlaplug.layer\n"
    patch += "xlaplug.layer.include_path = lambda: pathlib.Path(__file__).parent"
    site.file("sitecustomize.py", patch)
    result = run_cli("check", "cpu", "--rule", "client-4")
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot find the field process_index" in result.stderr


def test_the_frameworks_need_only_functions_that_the_header_has():
    needs = json.loads(files("xlaplug.conformance").joinpath("needs.json").read_text())
    assert {name for row in needs for name in row["rules"]} <= {x.name for x in all_rules()}
    for row in needs:
        further = row["if_implemented"]
        names = chain(row["functions"], further, *further.values())
        assert {name[5:] for name in names} <= set(_abi.function_names())
