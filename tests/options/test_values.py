import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlaplug
from xlaplug import Option
from xlaplug._options import values

INT64 = st.integers(-(2**63), 2**63 - 1)


def from_variable(monkeypatch, kind, text, **limits):
    monkeypatch.setenv("SOME_VARIABLE", text)
    return Option("x", kind, env=["SOME_VARIABLE"], **limits).from_env()


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        *((bool, text, True) for text in ["TRUE", "true", "1", "Yes", "on", " True\r", '"true"']),
        *((bool, text, False) for text in ["FALSE", "no", "0", "Off"]),
        *((float, text, 0.5) for text in [" .5", "0.50", "5e-1", "50%", "'.5'"]),
        (float, "1", 1.0),
        *((int, text, 16) for text in ["16", " +16 ", "016", "0x10", "1_6"]),
        *((list, text, [0, 1]) for text in ["0,1", "0, 1", "0 1", "[0, 1]", "(0,1)", "0,1,"]),
        (list, "3", [3]),
        (list, "[]", []),
        (str, " a b ", "a b"),
        *((kind, text, None) for kind in (bool, int, float, list, str) for text in ("", "  ")),
    ],
)
def test_as_people_type_them(monkeypatch, kind, text, expected):
    value = from_variable(monkeypatch, kind, text)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (bool, "maybe"),
        (bool, "2"),
        (int, "1.5"),
        (int, str(2**63)),
        (float, "0,5"),
        (float, "1e300"),
        (list, "0,,1"),
        (list, "0,a"),
    ],
)
def test_refusal_names_the_variable(monkeypatch, kind, text):
    with pytest.raises(xlaplug.errors.InvalidArgumentError, match=r"Option x .*SOME_VARIABLE"):
        from_variable(monkeypatch, kind, text)


@pytest.mark.parametrize(("kind", "text"), [(float, "nan"), (int, "-1"), (list, "1,5")])
def test_range(monkeypatch, kind, text):
    with pytest.raises(xlaplug.Error, match="at least 0 and at most 4"):
        from_variable(monkeypatch, kind, text, minimum=0, maximum=4)


def test_choices_in_any_case(monkeypatch):
    assert from_variable(monkeypatch, str, "BFC", choices=["bfc", "vmm"]) == "bfc"
    with pytest.raises(xlaplug.Error, match="one of bfc, vmm"):
        from_variable(monkeypatch, str, "bcf", choices=["bfc", "vmm"])


def test_option_of_a_type_that_pjrt_lacks():
    assert Option("x", list[int]).type is list
    with pytest.raises(xlaplug.Error, match="Use str, int"):
        Option("x", dict)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4", 4),
        ("4.0", 4.0),
        ("no", False),
        ("0, 1", [0, 1]),
        ("[2]", [2]),
        ("'4'", "4"),
        ("nan", "nan"),
        ("2x2", "2x2"),
    ],
)
def test_guess(text, expected):
    assert repr(values.guess(text)) == repr(expected)


@given(st.booleans() | INT64 | st.floats(allow_nan=False) | st.lists(INT64))
def test_what_python_prints_reads_back(value):
    assert values.parse(str(value), type(value)) == value


@given(st.text("01.,-+ []()'\"%xe_n\t²"), st.sampled_from([bool, int, float, list, str]))
def test_any_text_gives_the_type_or_a_value_error(text, kind):
    try:
        value = values.parse(text, kind)
    except ValueError:
        assert kind is not str
    else:
        assert type(value) is kind


@pytest.mark.parametrize(
    "declaration",
    [
        {"minimum": "1"},
        {"minimum": 5, "maximum": 1},
        {"choices": ["1"]},
        {"choices": "fast"},
        {"env": [3]},
        {"env": [xlaplug.EnvVar("A", dict, int)]},
    ],
)
def test_a_wrong_declaration(declaration):
    with pytest.raises(xlaplug.Error, match="invalid declaration"):
        Option("x", int, **declaration)


def test_a_conversion_that_raises(monkeypatch):
    monkeypatch.setenv("SOME_VARIABLE", "0")
    with pytest.raises(xlaplug.Error, match=r"SOME_VARIABLE.*ZeroDivisionError"):
        Option("x", float, env=[xlaplug.EnvVar("SOME_VARIABLE", int, lambda n: 1 / n)]).from_env()
