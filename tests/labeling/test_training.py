import numpy as np
import torch
from pydantic import BaseModel
from torch.nn.functional import binary_cross_entropy_with_logits

from models.formats.detect import InputFile
from models.learn.model_file import open_arrays, save_model
from models.learn.training import (
    Schedule,
    dense_network,
    load_network,
    network_arrays,
    predict,
    seeded,
    train_network,
)

FEATURES = torch.from_numpy(np.random.default_rng(0).normal(size=(700, 2)).astype(np.float32))
OPPOSITE_SIGNS = (FEATURES[:, :1] * FEATURES[:, 1:] < 0).float()
TRAINING, HELD_OUT = np.arange(513), np.arange(513, 700)


class NoMetadata(BaseModel):
    pass


def trained(labels, epochs, validation_rows=None):
    with seeded(1):
        network = dense_network(2, [32, 8, 1], dropout=0.1)

        def loss(rows):
            return binary_cross_entropy_with_logits(network(FEATURES[rows]), labels[rows])

        kept = train_network(network, loss, TRAINING, Schedule(epochs, 64, 0.02), validation_rows)
    return network, kept


def scores(network):
    return predict(lambda rows: network(FEATURES[rows]), HELD_OUT)


def test_a_network_learns_repeatably_and_survives_its_file(tmp_path):
    network, _ = trained(OPPOSITE_SIGNS, 15)
    assert np.mean((scores(network) > 0) == OPPOSITE_SIGNS[HELD_OUT].numpy()) > 0.9
    assert np.array_equal(scores(network), scores(trained(OPPOSITE_SIGNS, 15)[0]))

    save_model(tmp_path / "model", "test", NoMetadata(), network_arrays(network))
    loaded = dense_network(2, [32, 8, 1])
    with open_arrays(InputFile.from_path(tmp_path / "model")) as arrays:
        load_network(loaded, arrays)
    assert np.array_equal(scores(loaded), scores(network))


def test_training_stops_when_held_out_rows_disagree():
    labels = OPPOSITE_SIGNS.clone()
    labels[HELD_OUT] = 1 - labels[HELD_OUT]
    assert trained(labels, 100, HELD_OUT)[1] < 5
