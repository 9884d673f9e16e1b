import json

import numpy as np
import pytest
from pydantic import BaseModel
from safetensors.numpy import save_file

from models.errors import InputError
from models.formats.detect import InputFile
from models.learn.model_file import open_arrays, read_metadata, save_model
from models.learn.trees import Trees

STUMP = {
    "roots": np.array([0], np.int32),
    "feature": np.array([1, -1, -1], np.int32),
    "value": np.array([0.5, -1, 2], np.float32),
    "children": np.array([[1, 2], [0, 0], [0, 0]], np.int32),
}


class Note(BaseModel):
    text: str


def saved(tmp_path, arrays):
    save_model(tmp_path / "model", "psi-train", Note(text="ψ"), arrays)
    return InputFile.from_path(tmp_path / "model")


def test_arrays_and_metadata_come_back_even_from_a_transposed_view(tmp_path):
    view = np.arange(6.0).reshape(2, 3).T
    file = saved(tmp_path, {"view": view, **STUMP})
    assert file.format == "model"
    assert read_metadata(file, "psi-train", Note).text == "ψ"
    with open_arrays(file) as arrays:
        assert np.array_equal(arrays.get("view", np.float64, 3, 2), view)
        assert Trees.read(arrays, 2).total(np.array([[9, 0.5], [9, 0.6]])).tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("children", [[0, 2], [0, 0], [0, 0]]),
        ("children", [[1, 3], [0, 0], [0, 0]]),
        ("children", [[-1, 2], [0, 0], [0, 0]]),
        ("children", [[1, 2]]),
        ("feature", [2, -1, -1]),
        ("feature", [-2, -1, -1]),
        ("roots", [0, 3]),
        ("roots", [-1]),
        ("roots", []),
        ("value", [np.nan, 0, 0]),
    ],
)
def test_a_tree_that_could_leave_its_arrays_or_loop_is_refused(tmp_path, name, cells):
    file = saved(tmp_path, STUMP | {name: np.array(cells, STUMP[name].dtype)})
    with pytest.raises(InputError, match="not a valid model"), open_arrays(file) as arrays:
        Trees.read(arrays, 2)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (None, "not a model of epipore's"),
        ("{", "record cannot be read"),
        (json.dumps({"format_version": 2, "kind": "psi-train", "metadata": {}}), "upgrade epipore"),
        (json.dumps({"format_version": 1, "kind": "label-train", "metadata": {}}), "comes from label-train"),
        (json.dumps({"format_version": 1, "kind": "psi-train", "metadata": {"text": 1}}), "text is wrong"),
    ],
)
def test_another_file_is_refused_with_its_reason(tmp_path, record, message):
    save_file(STUMP, tmp_path / "model", metadata={"epipore": record} if record else None)
    with pytest.raises(InputError, match=message):
        read_metadata(InputFile.from_path(tmp_path / "model"), "psi-train", Note)


def test_a_truncated_file_is_refused(tmp_path):
    file = saved(tmp_path, STUMP)
    file.path.write_bytes(file.path.read_bytes()[:-5])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_metadata(file, "psi-train", Note)
