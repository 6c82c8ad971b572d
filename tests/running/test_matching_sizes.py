"""The dynamic sizes of an operation's operands are compared with each other."""

import numpy as np
import pytest

from support.dynamic_sizes import HLO_SET, X, hlo
from xlaplug import errors
from xlaplug._base.jaxlib_adapter import parse_hlo


def computation(name, count, root):
    parameters = "".join(f"p{i} = f32[] parameter({i})\n" for i in range(count))
    return f"{name} {{\n{parameters}ROOT r = {root}\n}}\n"


COMPUTATIONS = (
    computation("sum", 2, "f32[] add(p0, p1)")
    + computation("sums", 4, "(f32[], f32[]) tuple(f32[] add(p0, p2), f32[] add(p1, p3))")
    + computation("at_least", 2, "pred[] compare(p0, p1), direction=GE")
    + computation("larger", 4, "pred[] compare(p0, p1), direction=GT")
)
# `d` and the column `c` have the size n. `e` and the row `r` have the size 2.
TWO_SIZES = f"""{HLO_SET}
    zero = f32[] constant(0)
    two = s32[] constant(2)
    e = f32[<=4] set-dimension-size(x, two), dimensions={{0}}
    c = f32[<=4,1] broadcast(d), dimensions={{0}}
    r = f32[1,<=4] broadcast(e), dimensions={{1}}
    ROOT y = """
SCATTER = """, update_window_dims={0}, inserted_window_dims={}, scatter_dims_to_operand_dims={0},
    index_vector_dim=1, to_apply=sum"""
SORT = ", dimensions={0}, to_apply=larger"
MATCHING = {
    "dot": ("f32[1,1] dot(c, r), lhs_contracting_dims={0}, rhs_contracting_dims={1}", [[5]]),
    "batch": (
        "f32[<=4,1,1] dot(c, r), lhs_batch_dims={0}, rhs_batch_dims={1}",
        [[[1]], [[4]]],
    ),
    "convolution": ("f32[1,1] convolution(c, r), dim_labels=fb_oi->bf", [[5]]),
    "concatenate": (
        "f32[<=4,2] concatenate(c, f32[<=4,1] reshape(e)), dimensions={1}",
        [[1, 1], [2, 2]],
    ),
    "sort": (f"(f32[<=4], f32[<=4]) sort(d, e){SORT}", [2, 1]),
    "reduce": ("(f32[], f32[]) reduce(d, e, zero, zero), dimensions={0}, to_apply=sums", 3),
    "reduce-window": (
        "(f32[<=3], f32[<=3]) reduce-window(d, e, zero, zero), window={size=2}, to_apply=sums",
        [3],
    ),
    "map": ("f32[<=4] map(d, e), dimensions={0}, to_apply=sum", [2, 4]),
    "scatter": (f"f32[4] scatter(x, s32[<=4,1] convert(c), r){SCATTER}", [1, 3, 5, 4]),
}


def compiled(cpu, body):
    return cpu.compile(parse_hlo(hlo(body, before=COMPUTATIONS)))


@pytest.mark.parametrize("name", MATCHING)
def test_sizes_that_must_match_are_compared(cpu, name):
    operation, expected = MATCHING[name]
    exe = compiled(cpu, TWO_SIZES + operation)
    assert np.asarray(exe(X, 2)[-1]).tolist() == expected
    for size in (3,) if name == "map" else (1, 3):
        with pytest.raises(errors.InvalidArgumentError, match=f"sizes are {size} and 2"):
            exe(X, size)


@pytest.mark.parametrize(
    "operation",
    [
        f"(f32[4], f32[<=4]) sort(x, e){SORT}",
        f"f32[4] scatter(x, s32[4] convert(x), r){SCATTER}",
    ],
)
def test_static_keys_or_indices_never_reach_the_padding(cpu, operation):
    exe = compiled(cpu, TWO_SIZES + operation)
    with pytest.raises(errors.InvalidArgumentError, match="sizes are 4 and 2"):
        exe(X, 2)


def test_a_size_of_1_between_two_others_hides_no_difference(cpu):
    one = "one = f32[<=4] set-dimension-size(x, s32[] constant(1)), dimensions={0}\nROOT"
    exe = compiled(cpu, TWO_SIZES.replace("ROOT", one) + "f32[<=4] clamp(d, one, e)")
    assert np.asarray(exe(X, 2)[0]).tolist() == [1, 2]
    with pytest.raises(errors.InvalidArgumentError, match="sizes are 3 and 2"):
        exe(X, 3)


def test_the_gradient_of_a_pooling_needs_a_value_for_each_window(cpu):
    source = "s = f32[<=3] slice(e), slice={[0:3]}\nROOT"
    gradient = (
        "f32[<=4] select-and-scatter(d, s, zero), window={size=2}, select=at_least, scatter=sum"
    )
    body = TWO_SIZES.replace("ROOT", source) + gradient
    exe = compiled(cpu, body)
    assert np.asarray(exe(X, 3)[0]).tolist() == [0, 1, 2]
    with pytest.raises(errors.InvalidArgumentError, match="sizes are 3 and 2"):
        exe(X, 4)


def test_a_window_over_a_static_and_a_dynamic_array_is_refused(cpu):
    window = "(f32[3], f32[<=3]) reduce-window(x, d, zero, zero), window={size=2}, to_apply=sums"
    with pytest.raises(errors.UnimplementedError, match="dynamic operand after a static one"):
        compiled(cpu, TWO_SIZES + window)
    no_window = window.replace("3]", "4]").replace("size=2", "size=1")
    exe = compiled(cpu, TWO_SIZES + no_window)
    assert np.asarray(exe(X, 2)[1]).tolist() == [1, 2]


def test_the_dimension_that_is_concatenated_may_differ(cpu):
    exe = compiled(cpu, TWO_SIZES + "f32[<=8] concatenate(d, e), dimensions={0}")
    assert np.asarray(exe(X, 3)[0]).tolist() == [1, 2, 3, 1, 2]


def test_a_grouped_convolution_has_a_kernel_for_part_of_the_features(cpu):
    kernel = "k = f32[2,<=2] set-dimension-size(f32[2,2] reshape(x), two), dimensions={1}"
    convolution = "f32[1,2] convolution(c, k), dim_labels=fb_oi->bf, feature_group_count=2"
    exe = compiled(cpu, TWO_SIZES.replace("ROOT", f"{kernel}\nROOT") + convolution)
    assert np.asarray(exe(X, 4)[0]).tolist() == [[5, 25]]
    with pytest.raises(errors.InvalidArgumentError, match="sizes are 2 and 4"):
        exe(X, 2)
