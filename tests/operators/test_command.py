"""`xlaplug check --operators`, on a plugin with planted defects and on the CPU plugin."""

import json
from xml.etree import ElementTree

import pytest

from support import miscompiling
from support.command_line import call_cli
from support.processes import document_of, run_cli

FLOATS = {"bfloat16", "float16", "float32", "float64"}


@pytest.fixture
def buggy(site):
    miscompiling.install(site.root)

    def check(defects, *arguments):
        return call_cli("check", "buggy", "--operators", "-o", f"defects={defects}", *arguments)

    return check


def with_verdict(report, verdict):
    found = {}
    for result in report["operators"]:
        if result["verdict"] == verdict:
            found.setdefault(result["operation"], set()).add(result["dtype"])
    return found


def test_each_defect_is_put_down_to_its_operation_and_dtype(buggy, tmp_path):
    defects = "exponential_is_wrong_in_bfloat16,shift_keeps_the_sign,atan2_and_cbrt_are_refused"
    page, junit, output = (tmp_path / x for x in ("page.html", "junit.xml", "found"))
    # The cases of logistic have an exponential among other operations.
    groups = "logistic,shift_right_logical,CBRT"
    arguments = "--html", page, "--junit", junit, "--output", output, "--json"
    result = buggy(defects, "--group", groups, *arguments)
    report = document_of(result)
    assert (result.returncode, report["passed"]) == (1, False)
    failed = with_verdict(report, "fail")
    assert failed.pop("stablehlo.exponential") == {"bfloat16"}
    assert {"int8", "int32", "int64"} <= failed.pop("stablehlo.shift_right_logical")
    assert failed == {}
    assert with_verdict(report, "unsupported") == {"stablehlo.cbrt": FLOATS}
    passed = with_verdict(report, "pass")
    assert "float32" in passed["stablehlo.exponential"]
    assert "bfloat16" in passed["stablehlo.divide"]

    first = next(x for x in report["operators"] if x["verdict"] == "fail")
    assert first["cases"] == ["logistic_shape_bfloat16_20_20_"]
    again = call_cli(
        "diff",
        first["reproducer"],
        "--plugin",
        "buggy",
        "-o",
        f"defects={defects}",
        "--output",
        output,
        "--json",
    )
    assert [x["operation"] for x in document_of(again)["culprits"]] == ["stablehlo.exponential"]
    assert "The plugin fails on 2 operations" in page.read_text()
    suite = ElementTree.parse(junit).getroot()
    assert (suite.get("tests"), suite.get("skipped")) == (str(len(report["operators"])), "4")
    assert suite.find("testcase[failure]").get("name") == "stablehlo.exponential/bfloat16"


def test_defects_that_need_ties_or_huge_numbers(buggy):
    defects = "masked_exponentials_leak,ties_are_not_greater_or_equal,half_select_takes_the_first"
    report = document_of(buggy(defects, "--group", "exp,ge,select_n", "--json"))
    failed = with_verdict(report, "fail")
    assert FLOATS | {"bool", "int8", "uint64"} <= failed.pop("stablehlo.compare")
    assert failed == {"stablehlo.exponential": FLOATS, "stablehlo.select": {"float16"}}


def test_a_bug_in_the_compiler_is_no_refusal(buggy):
    result = buggy("ceil_has_a_bug", "--group", "ceil", "--json")
    assert result.returncode == 1
    assert with_verdict(document_of(result), "fail") == {"stablehlo.ceil": FLOATS}


@pytest.mark.slow
def test_a_crash_fails_and_the_run_goes_on(buggy):
    result = buggy("rsqrt_crashes", "--group", "batch_norm_inference,rsqrt,tuple", "--json")
    report = document_of(result)
    assert list(with_verdict(report, "fail")) == ["stablehlo.rsqrt"]
    assert {x["kind"] for x in report["operators"]} == {"crash", None}
    assert "stablehlo.tuple" in with_verdict(report, "pass")


@pytest.mark.slow
def test_an_operation_that_hangs_is_given_up(buggy):
    report = document_of(buggy("floor_hangs", "--group", "floor", "--timeout", "3", "--json"))
    assert [(x["verdict"], x["kind"]) for x in report["operators"]] == [("fail", "hang")] * 3
    # Each of the four dtypes has two cases.
    assert ["hung too often" in x for x in report["unchecked"]] == [True] * (4 * 2 - 3)


@pytest.mark.slow
def test_an_operation_is_not_blamed_for_one_inside_it(buggy):
    groups = "reduce_max,lgamma,clamp"
    defects = "maximum_is_minimum,sine_is_cosine"
    failed = with_verdict(document_of(buggy(defects, "--group", groups, "--json")), "fail")
    assert set(failed) == {"stablehlo.maximum", "stablehlo.sine"}


def test_known_failures_and_a_comparison(buggy, tmp_path):
    known, earlier = tmp_path / "known.txt", tmp_path / "earlier.json"
    verdicts = [{"operation": "stablehlo.exponential", "dtype": "float32", "verdict": "fail"}]
    earlier.write_text(json.dumps({"operators": verdicts}))
    known.write_text("devices-3\nstablehlo.exponential bf16: It is being mended.\n")
    arguments = "--group", "exp,cos", "--operation", "exponential", "--known", known
    result = buggy("exponential_is_wrong_in_bfloat16", *arguments, "--compare", earlier)
    assert result.returncode == 0
    assert "stablehlo.exponential (bfloat16)\n" in result.stdout
    assert "It is being mended." in result.stdout
    assert "stablehlo.exponential (float32): fail before, pass now" in result.stdout
    assert "cosine" not in result.stdout


def test_the_plugins_own_known_failures_serve_both_kinds_of_check(site):
    site.plugin_package(
        "honest",
        "from support.miscompiling import MiscompilingPlugin\n"
        "class Plugin(MiscompilingPlugin):\n"
        "    known_failures = {'sine': 'It is a cosine.', 'abs/i8': '', 'table-1': 'A rule.'}\n",
    )
    result = call_cli(
        "check", "honest", "--operators", "--group", "sin", "-o", "defects=sine_is_cosine", "--json"
    )
    found = {(x["verdict"], x["known"]) for x in document_of(result)["operators"]}
    assert (result.returncode, found) == (0, {("fail", "It is a cosine."), ("pass", None)})
    result = call_cli("check", "honest", "--rule", "table-1", "--json")
    (rule,) = document_of(result)["results"]
    assert (result.returncode, result.stderr, rule["known"]) == (0, "", "A rule.")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--all",), 2, "--all needs --operators"),
        (("--seed", "0"), 2, "--seed needs --operators"),
        (("--operators", "--operation", "sin"), 2, "No operation is called 'sin'"),
        (("--operators", "--group", "sine"), 2, "Did you mean sin?"),
        (("--operators", "--rtol", "-1"), 2, "rtol is -1"),
        (("--operators", "--html", "a", "--junit", "./a"), 2, "the same file"),
        (("nobody", "--operators"), 1, "No plugin is called"),
    ],
)
def test_wrong_arguments(arguments, status, words):
    result = call_cli("check", *arguments)
    assert (result.returncode, words in result.stderr) == (status, True)


@pytest.mark.slow
def test_a_run_that_compares_nothing_is_an_error():
    result = call_cli("check", "jaxlib", "--operators", "--group", "neg", "--operation", "sine")
    assert (result.returncode, "None of the chosen cases has" in result.stderr) == (1, True)
    assert "jaxlib is compared with itself" in result.stderr


@pytest.mark.slow
def test_the_default_sample_on_the_cpu_plugin():
    groups = document_of(run_cli("check", "--operators", "--list", "--json"))["groups"]
    result = call_cli("check", "cpu", "--operators", "--json")
    report = document_of(result)
    assert (result.returncode, report["unchecked"]) == (0, [])
    assert report["groups"] == [x["group"] for x in groups]
    passed = with_verdict(report, "pass")
    assert len(passed) >= 90
    assert FLOATS | {"int8", "uint64", "complex64"} <= passed["stablehlo.multiply"]
    # These are LAPACK's, which only jaxlib has.
    assert list(with_verdict(report, "unsupported")) == ["stablehlo.custom_call"]
