"""Only the plugin's own calls count against a rule's time limit."""

from conformance.checking import check

# Each of these delays alone is longer than the limit, whatever the machine's speed.
SLOW_IMPORTS = """
import sys, time
class Slow:
    def find_spec(self, name, *_):
        if name in ("ml_dtypes", "jaxlib"):
            time.sleep(3)
sys.meta_path.insert(0, Slow())
"""
SLOW_FLAG_TRIAL = """
import sys, time
if "flag_trial" in sys.orig_argv[-1]:
    open(__file__ + ".ran", "a").write("x")
    time.sleep(5)
"""


def test_a_hang_fails_its_own_rule(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "hangs")
    report, verdicts = check(defective, "buffers-2,buffers-3,buffers-4", timeout=2)
    assert list(verdicts.values()) == ["pass", "fail", "pass"]
    assert "hung in PJRT_Buffer_UnpaddedDimensions for 2 s" in report["results"][1]["message"]


def test_a_plugin_that_hangs_with_the_gil_is_stopped(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "hangs with the GIL")
    report, verdicts = check(defective, "buffers-3,buffers-4", timeout=1)
    assert list(verdicts.values()) == ["fail", "pass"]
    assert "hung in PJRT_Buffer_UnpaddedDimensions" in report["results"][0]["message"]


def test_the_calls_of_a_rule_are_added_up(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "slow puts")
    assert check(defective, "buffers-8,buffers-9", timeout=2)[1] == {
        "buffers-8": "fail",
        "buffers-9": "pass",
    }


def test_the_suites_imports_are_not_timed(site):
    site.file("sitecustomize.py", SLOW_IMPORTS)
    verdicts = check("cpu", "transfers-2,compiling-2", timeout=2)[1]
    assert verdicts == {"transfers-2": "pass", "compiling-2": "pass"}


def test_the_trial_of_the_flags_is_not_timed(site, monkeypatch):
    site.file("sitecustomize.py", SLOW_FLAG_TRIAL)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert check("cpu", "client-1", timeout=1)[1] == {"client-1": "pass"}
    assert (site.root / "sitecustomize.py.ran").read_text() == "x"
