import json

import pytest

from support.page_reports import check_report, diff_report, operator
from xlaplug._compare.results import Culprit, Examination
from xlaplug.conformance import _known, _reports
from xlaplug.conformance._operators.findings import Findings
from xlaplug.errors import InvalidArgumentError

RULES = {"results": [{"rule": "table-1", "verdict": "pass"}]}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_text(text)
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("stablehlo.sine Not yet.", "stablehlo.sine"),
        ("StableHLO.Sine: Not yet.", "stablehlo.sine"),
        ("stablehlo.sine/bfloat16 # Not yet.", "stablehlo.sine/bfloat16"),
        ("stablehlo.sine bfloat16: Not yet.", "stablehlo.sine/bfloat16"),
        ("sine Not yet.", "stablehlo.sine"),
        ("sine bf16 Not yet.", "stablehlo.sine/bfloat16"),
        ("Devices-3: Not yet.", "devices-3"),
        ("abs/int8 Not yet.", "stablehlo.abs/int8"),
        ("chlo.erf:f32 Not yet.", "chlo.erf/float32"),
    ],
)
def test_the_ways_to_write_a_known_failure(saved, line, key):
    assert _reports.read_known(saved(line)) == {key: "Not yet."}
    assert _known.of_plugin("acme", {line.removesuffix(" Not yet."): "Why."}) == {key: "Why."}


@pytest.mark.parametrize("key", ["stablehlo.sin", "sine/half", "sine half", "devics-3", "", ","])
def test_a_mistyped_key_of_a_class_excuses_nothing(key):
    with pytest.warns(
        UserWarning, match=f"The known failure '{key}' of the plugin acme is ignored"
    ):
        assert _known.of_plugin("acme", {key: "No.", "table-1": "Why."}) == {"table-1": "Why."}


@pytest.mark.parametrize(
    ("line", "words"), [("stablehlo.sin", "No operation"), ("stablehlo.sine/half", "No dtype")]
)
def test_a_mistyped_known_failure_is_refused(saved, line, words):
    with pytest.raises(InvalidArgumentError, match=f"In .*file: {words}"):
        _reports.read_known(saved(line))


@pytest.mark.parametrize(
    ("report", "of_operators", "words"),
    [
        (RULES, True, "a report of the rules, and this run checks the operators"),
        (check_report(), False, "a report of the operators, and this run checks the rules"),
        (diff_report(), True, "a report of `xlaplug diff`"),
        ({"error": {}}, True, "not a report"),
        ([], True, "not a report"),
    ],
)
def test_another_kind_of_report_is_not_compared(saved, report, of_operators, words):
    with pytest.raises(InvalidArgumentError, match=words):
        _reports.read_verdicts(saved(json.dumps(report)), of_operators=of_operators)


@pytest.mark.parametrize(
    ("before", "after", "known", "passed"),
    [
        ("pass", "fail", None, False),
        ("pass", "unsupported", None, False),
        ("unsupported", "fail", None, False),
        ("pass", "fail", "It is known.", True),
        ("fail", "fail", None, True),
        ("fail", "unsupported", None, True),
    ],
)
def test_only_a_regression_fails_a_comparison(saved, before, after, known, passed):
    def report(verdict):
        other = operator("stablehlo.sine", "float16", "pass")
        return {"operators": [operator("stablehlo.sine", "float32", verdict, known=known), other]}

    earlier = _reports.read_verdicts(saved(json.dumps(report(before))), of_operators=True)
    assert _reports.add_conclusion(report(after), earlier)["passed"] is passed


def test_a_comparison_with_other_operations_says_so():
    report = {"operators": [operator("stablehlo.sine", "float32", "pass")]}
    with pytest.warns(UserWarning, match="nothing that this run checked"):
        _reports.add_conclusion(report, {"stablehlo.abs/float32": "pass"})


@pytest.mark.parametrize("kinds", [("wrong", "refused"), ("refused", "wrong")])
def test_a_failure_outweighs_a_refusal_and_a_pass(kinds):
    findings = Findings()
    for kind in kinds:
        culprit = Culprit("stablehlo.sine", ("stablehlo.sine",), "float32", kind, kind, None, "")
        findings.add(f"{kind} case", Examination([culprit]))
    findings.add_passes([("stablehlo.sine", "float32")])
    (result,) = findings.results(lambda _: None)
    assert (result["verdict"], result["cases"]) == ("fail", ["wrong case"])
