import pytest

from soak.findings import findings, skips

ASAN, STL, OURS, XLA = "libasan.so.8", "libstdc++.so.6", "libxlaplug_layer.so", "xla_cpu_pjrt.so"


@pytest.mark.parametrize(
    ("stack", "count"), [([ASAN, OURS], 1), ([ASAN, STL, OURS], 1), ([ASAN, XLA, OURS], 0)]
)
def test_a_leak_counts_only_if_our_code_allocated_it(stack, count):
    frames = "".join(f"#{n} f src/a.cc:1 /lib/{library}\n" for n, library in enumerate(stack))
    report = f"Direct leak of 8 byte(s) in 1 object(s) allocated from:\n{frames}"
    assert len(findings(report)) == count


@pytest.mark.parametrize(
    "library", ["xlaplug-libraries/0a/libpjrt_acme.so", "simulated-driver/driver/libcuda.so.1"]
)
def test_a_leak_of_the_bridge_or_the_simulated_driver_counts(library):
    frames = f"#0 f a.cc:1 /lib/{ASAN}\n#1 f a.cc:1 /tmp/{library}\n"
    assert findings(f"Direct leak of 8 byte(s) in 1 object(s) allocated from:\n{frames}")


@pytest.mark.parametrize(("kind", "count"), [("Direct", 1), ("Indirect", 0)])
def test_a_relay_that_is_lost_with_its_python_object_does_not_count(kind, count):
    frames = f"#0 f a.cc:1 /lib/{ASAN}\n#1 xlaplug::Relay::Join a.cc:1 /lib/_native.so\n"
    assert len(findings(f"{kind} leak of 8 byte(s) in 1 object(s) from:\n{frames}")) == count


def test_a_skipped_test_is_a_finding():
    junit = '<testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase></testsuite>'
    assert skips(junit) == ["b was skipped, so it covers nothing."]
