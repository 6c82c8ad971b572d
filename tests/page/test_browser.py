"""The HTML page, as Chromium shows it."""

import math

import pytest

from support.page_reports import check_report, diff_report, step

pytestmark = pytest.mark.browser

MARKUP = "\"'></pre></title></style><script>window.ran=1</script><img src=x.png>&amp;<!--"


def cells(page):
    return page.locator(".matrix tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def test_the_matrix_of_diff_puts_faults_first_and_dtypes_in_order(show):
    assert cells(show(diff_report())) == [
        ["Operation", "int8", "int16", "float32"],
        ["stablehlo.sine", "", "", "✕"],
        ["stablehlo.add", "∅", "✓", ""],
    ]


def test_each_verdict_has_a_sign_and_a_colour_of_its_own(show):
    page = show(check_report())
    found = page.locator(".matrix td:not(:empty)").evaluate_all(
        "cells => cells.map(x => [x.textContent, getComputedStyle(x).backgroundColor])"
    )
    assert [len(set(column)) for column in zip(*found, strict=True)] == [4, 4]
    assert page.locator(".legend li").all_text_contents() == [
        "✕1 fail",
        "!1 known failure",
        "∅1 unsupported",
        "✓1 pass",
        "not run",
    ]


@pytest.mark.parametrize(
    ("report", "words"),
    [(diff_report(), "train.py:12"), (check_report(), "What happened to stablehlo.sine.")],
)
def test_a_failing_cell_leads_to_its_explanation(show, report, words):
    page = show(report)
    page.get_by_role("link", name="stablehlo.sine, float32: fail").click()
    assert words in page.locator(":target").inner_text()


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (diff_report(), "The plugin disagrees with the reference in 1 place"),
        (diff_report(agree=True, culprits=[], operators=[]), "The plugin agrees"),
        (diff_report(agree=None, culprits=[]), "not everything could be compared"),
        (check_report(), "The plugin fails on 1 operation"),
        (check_report(changes=[]), "0 regressions"),
        (check_report(operators=check_report()["operators"][:2]), "agrees with the reference"),
        (check_report(operators=check_report()["operators"][1:2]), "No operation passed"),
    ],
)
def test_the_heading_gives_the_verdict(show, report, words):
    assert words in show(report).locator("h1").inner_text()


@pytest.mark.parametrize(
    "report",
    [diff_report([step(9, f"op{MARKUP}", MARKUP)], MARKUP), check_report(MARKUP)],
    ids=["diff", "check"],
)
def test_text_from_programs_stays_text(show, report):
    page = show(report)
    assert page.locator("script, img").count() == 0
    assert page.evaluate("window.ran") is None
    assert f"acme{MARKUP}" in page.title()
    assert page.locator("pre").last.text_content().endswith(MARKUP)
    assert page.locator(".matrix td.fail").get_attribute("title").count(MARKUP) == 2


def test_control_characters_and_stray_bytes_are_shown_as_escapes(show):
    page = show(diff_report(source="a\x1b\u202e\udcffé"))
    assert page.locator("header dd").first.inner_text() == r"a\x1b\u202e\xffé"


def test_the_policy_would_stop_a_script(show):
    page = show(check_report())
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in show.complaints.pop()


def test_a_bar_crosses_the_limit_only_if_its_error_does(show):
    errors = [0, 1e-9, 0.5, None, 2, 1e4, math.inf, "Infinity"]
    page = show(diff_report([step(x) for x in errors]))
    limit = float(page.locator("line.limit").get_attribute("y1"))
    tops = page.locator("svg rect").evaluate_all("bars => bars.map(x => x.getBBox().y)")
    assert [top < limit for top in tops] == [False] * 3 + [True] * 4
    assert tops == sorted(tops, reverse=True)
    assert page.locator("svg path").count() == 4
    assert page.locator("figcaption").inner_text() == "Steps: 8. Measured: 7. Above the limit: 4."


def test_one_fault_among_ten_thousand_steps_is_seen_in_its_place(show, tmp_path):
    steps = [step(0.01) for _ in range(10_000)]
    steps[7499] = step(40, "stablehlo.sine")
    page = show(diff_report(steps))
    fault, axis = page.locator("g.above rect"), page.locator("line.limit").bounding_box()
    box = fault.bounding_box()
    assert box["width"] >= 2
    assert (box["x"] - axis["x"]) / axis["width"] == pytest.approx(0.75, abs=0.01)
    worst = page.locator("article .list tbody tr").first.locator("td").all_inner_texts()
    assert worst == ["7,500", "stablehlo.sine", "float32", "train.py:12", "40"]
    assert (tmp_path / "report.html").stat().st_size < 100_000


def test_a_narrow_window_needs_no_sideways_scrolling(show):
    page = show(diff_report([step(2)], "x" * 300))
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
