from xml.etree import ElementTree

from support.command_line import call_cli
from support.processes import document_of, run_cli


def test_known_failures_junit_and_a_comparison(defective, tmp_path):
    before, known, junit = (tmp_path / name for name in ("before.json", "known.txt", "out/j.xml"))
    command = ("check", defective, "--rule", "Devices-3,devices-4", "--group", "attributes")
    before.write_text(call_cli(*command, "--json").stdout, "utf-16")

    worse = run_cli(*command, "--compare", before, "--junit", junit, DEFECT="equal ids")
    assert (worse.returncode, "devices-3: pass before, fail now" in worse.stdout) == (1, True)
    suite = ElementTree.parse(junit).getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("5", "1")
    assert "The ids are [0, 0, 1, 1]" in suite.find(".//failure").get("message")

    known.write_text("# ours\r\ndevices-3: ids are shared\r\n", "utf-8-sig")
    tolerated = call_cli(*command, "--known", known, "--json", DEFECT="equal ids")
    failed = [x for x in document_of(tolerated)["results"] if x["verdict"] == "fail"]
    assert (tolerated.returncode, [x["known"] for x in failed]) == (0, ["ids are shared"])


def test_wrong_arguments(tmp_path):
    (tmp_path / "x.so").write_text("text")
    for arguments, status, words in [
        (("--rule", "bufers"), 2, "buffers?"),
        (("cpu", "--compare", tmp_path / "x.so"), 1, "not a report"),
        ((tmp_path / "x.so",), 1, "Cannot load"),
        (("nobody",), 1, "No plugin is called"),
        (("--list", "--group", "threads"), 0, "threads-5"),
    ]:
        result = call_cli("check", *arguments)
        assert (result.returncode, words in result.stdout + result.stderr) == (status, True)
