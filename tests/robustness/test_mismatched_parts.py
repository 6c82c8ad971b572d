"""Files that are well formed, but whose parts do not agree with each other."""

import dataclasses
import json

import pytest

from support.exports import exported, floats
from support.file_readers import FILE_READERS
from xlaplug import errors
from xlaplug._programs.models.reading import read_model


@pytest.mark.parametrize("kept", [(1, 0), (0, 0), (0, 2)])
def test_a_jax_artifact_that_would_pass_other_inputs(kept):
    artifact = exported(lambda x, y: x - y, floats(2), floats(2))
    with pytest.raises(errors.DataLossError, match="does not match its program"):
        read_model(dataclasses.replace(artifact, module_kept_var_idx=kept))


def test_a_pt2_file_without_the_signature_of_its_call():
    reader = FILE_READERS["pt2_graph"]
    graph = json.loads(reader.samples()[0])
    graph["graph_module"]["module_call_graph"][0]["signature"] = None
    with pytest.raises(errors.InvalidArgumentError, match="Export it again"):
        reader.read(json.dumps(graph).encode())


def test_a_mistyped_verdict_does_not_hide_a_regression():
    reader = FILE_READERS["earlier_rules"]
    with pytest.raises(errors.InvalidArgumentError, match="is not a report"):
        reader.read(reader.samples()[0].replace(b"pass", b"passed"))
