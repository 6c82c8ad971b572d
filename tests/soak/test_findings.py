import pytest

from soak.findings import findings

ASAN, STL, OURS, XLA = "libasan.so.8", "libstdc++.so.6", "libxlaplug_layer.so", "xla_cpu_pjrt.so"


@pytest.mark.parametrize(
    ("stack", "count"), [([ASAN, OURS], 1), ([ASAN, STL, OURS], 1), ([ASAN, XLA, OURS], 0)]
)
def test_a_leak_counts_only_if_our_code_allocated_it(stack, count):
    frames = "".join(f"#{n} f src/a.cc:1 /lib/{library}\n" for n, library in enumerate(stack))
    report = f"Direct leak of 8 byte(s) in 1 object(s) allocated from:\n{frames}"
    assert len(findings(report)) == count
