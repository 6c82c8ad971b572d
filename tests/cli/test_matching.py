"""Which array becomes which input. Each array is its own name here, so a swap would show."""

import warnings

import pytest

from xlaplug import errors
from xlaplug._programs.calls.array_files import Input
from xlaplug._programs.calls.matching import Matcher

DENSE = ["params.dense.bias", "params.dense.kernel", "x"]
TRAINING = ["params.w", "state.0.mu.w", "state.0.nu.w"]


def files(*given):
    """A string is a file of one array, and a list has an archive's NAME= if any, and its keys."""
    for each in given:
        if isinstance(each, str):
            name, _, path = each.rpartition("=")
            yield Input(path, name, path)
        else:
            name, keys = (each[0][:-1], each[1:]) if each[0].endswith("=") else ("", each)
            yield Input(
                f"{name or 'f'}.npz", name, arrays={x: f"{name}:{x}".strip(":") for x in keys}
            )


def matched(names, *given, weights=(), **settings):
    found = Matcher(names, weights).match(list(files(*given)), **settings)
    return [found[index].value for index in sorted(found)]


@pytest.mark.parametrize(
    "spelling",
    [
        "params.dense.{}",
        "params/dense/{}",
        "/params/dense/{}",
        "params_dense_{}",
        "['params']['dense']['{}']",
        "dense.{}",
        "dense/{}/value",
        "model.dense.{}",
        "{}",
    ],
)
def test_spellings(spelling):
    bias, kernel = spelling.format("bias"), spelling.format("kernel")
    assert matched(DENSE, "in.npy", [kernel, bias]) == [bias, kernel, "in.npy"]


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (["p.a.value", "p.b.value"], [["b", "a"]], ["a", "b"]),
        (["p.a", "x"], [["params/a", "x"]], ["params/a", "x"]),
        (["p.b", "p.w", "b"], [["w", "b"], "in.npy"], ["b", "w", "in.npy"]),
        (["p.sub.w", "p.w"], [["w", "sub.w"]], ["sub.w", "w"]),
        (["a_b", "a.b"], [["a.b", "a_b"]], ["a_b", "a.b"]),
        (TRAINING, [["w"], ["nu=", "w"], ["state.0.mu=", "w"]], ["w", "state.0.mu:w", "nu:w"]),
        (["ids", "mask"], ["mask.npy", "in.npy"], ["in.npy", "mask.npy"]),
        (["a", "b"], ["a=b.npy", "b=a.npy"], ["b.npy", "a.npy"]),
        (["a", "b"], ["one/b.npy", "two/b.npy"], ["one/b.npy", "two/b.npy"]),
        (["xs.0", "xs.1"], [["1", "0"]], ["0", "1"]),
        (["", ""], ["1=a.npy", "b.npy"], ["b.npy", "a.npy"]),
        (["", ""], [["only"], "b.npy"], ["only", "b.npy"]),
        (["x"], [["x=", "other"]], ["x:other"]),
        ([""] * 11, [sorted(f"arr_{n}" for n in range(11))], [f"arr_{n}" for n in range(11)]),
    ],
)
def test_places(names, given, expected):
    assert matched(names, *given) == expected


@pytest.mark.parametrize(
    ("names", "given", "words"),
    [
        (DENSE, [["kernel", "x"]], "Nothing was given for params.dense.bias"),
        (DENSE, [["kernel"], "in.npy"], "1 array(s) remain for params.dense.bias, x"),
        (DENSE, [["bias", "kernel", "x", "step"]], "no input for step in f.npz"),
        (DENSE, [["bias", "kernal"]], "Its inputs are params.dense.kernel,"),
        (DENSE, [["bias", "kernel"], "a.npy", "b.npy"], "no parameter left for b.npy"),
        (DENSE, [["bias", "kernel", "x"], "x=a.npy"], "Both x in f.npz and a.npy are for x"),
        (DENSE, ["y=a.npy"], "no input for y."),
        (["encoder.w"], [["decoder.w"]], "no input for decoder.w"),
        (["attention_mask"], [["mask"]], "no input for mask"),
        (["a.w", "b.v"], [["a=", "w", "v"]], "no input under a for v"),
        (TRAINING, [["w"], "a.npy", "b.npy"], "could be any of params.w, state.0.mu.w, state.0.nu"),
        (["", ""], [["w", "x"]], "have no names, so w, x in f.npz cannot be matched"),
        (["", ""], [["arr_0", "arr_2"]], "have no names"),
    ],
)
def test_refusals(names, given, words):
    with pytest.raises(errors.InvalidArgumentError) as raised:
        matched(names, *given)
    assert words in str(raised.value)


def test_a_stored_weight_is_replaced_only_by_its_name():
    assert matched(["x"], "bias.npy", weights=["fc.bias"]) == ["bias.npy"]
    assert matched(["x"], "bias=b.npy", "a.npy", weights=["fc.bias"]) == ["a.npy", "b.npy"]


def test_plain_files_keep_their_order_with_a_warning():
    with pytest.warns(UserWarning, match="so b gets a.npy, and not b.npy"):
        assert matched(["a", "b"], "b.npy", "a.npy", keeps_order=True) == ["b.npy", "a.npy"]


@pytest.mark.parametrize("keeps_order", [False, True])
def test_files_that_look_swapped_get_a_warning(keeps_order):
    """JAX sorts the keys of a dict, so the order is not the one in the user's code."""
    names = ["batch.attention_mask", "batch.input_ids"]
    with pytest.warns(UserWarning, match="batch.input_ids gets mask.npy, and not ids.npy"):
        matched(names, "ids.npy", "mask.npy", keeps_order=keeps_order)
    with warnings.catch_warnings(action="error"):
        assert matched(names, "mask.npy", "ids.npy", keeps_order=keeps_order)[0] == "mask.npy"
