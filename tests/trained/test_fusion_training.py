"""The fusion network in PyTorch, against the one that ships. Only the train extra can run these."""

import numpy as np
import pytest
from skimage import data

from vbdeblur.blind.fusion import NETWORK, Clues, fuse

torch = pytest.importorskip("torch", reason="only the train extra has it")


def shipped():
    from training.fusion.export import load_weights
    from training.fusion.network import FusionNetwork

    network = FusionNetwork()
    load_weights(network, NETWORK)
    return network


def test_the_shipped_file_is_the_network_that_is_defined_here():
    from training.fusion.export import Packed

    picture = np.moveaxis(data.coffee()[100:196, 200:328], 2, 0) / np.float32(255)
    planes, clues = np.concatenate([picture, picture**2, 0 * picture]), Clues(5, True, 0.3)
    with torch.no_grad():
        output = Packed(shipped())(torch.from_numpy(planes[None]), torch.tensor([clues]))[0].numpy()
    assert fuse(picture, picture**2, clues=clues).mean == pytest.approx(output[:3], abs=1e-4)


def test_training_goes_on_from_a_saved_state_as_it_would_have(tmp_path, monkeypatch):
    from training.fusion import fitting
    from training.fusion.examples import example_from
    from training.scenes import Scenes

    monkeypatch.setattr(fitting, "CROPS", [(32, 2)])
    example_from(Scenes([]), np.random.default_rng(0), False).save(path := tmp_path / "example.npz")
    first, second = fitting.Trainer(shipped()), fitting.Trainer(shipped())
    for step in first.train([path], 2):
        if step == 1:
            first.save(tmp_path / "state.pt")
    second.load(tmp_path / "state.pt")
    assert list(second.train([path], 2)) == [2]
    assert torch.equal(first.network.mend.weight, second.network.mend.weight)
    assert not torch.equal(first.network.mend.weight, shipped().mend.weight)
