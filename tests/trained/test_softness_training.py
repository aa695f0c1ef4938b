"""The blur classifier in PyTorch, against its export. Only the train extra can run this."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

torch = pytest.importorskip("torch", reason="only the train extra has it")


def test_the_export_gives_the_trained_networks_likelihoods_at_any_size(tmp_path):
    import onnxruntime

    from training import softness
    from training.scenes import Scenes
    from vbdeblur.blind.catalogue import ODDS

    Image.fromarray(data.coffee()).save(tmp_path / "coffee.png")
    network = softness.Classifier()
    softness.train(network, *softness.examples(Scenes(tmp_path), 8, np.random.default_rng(0)), 3)
    softness.export(network, tmp_path / "network.onnx")
    image = data.camera()[None, None, 100:149, 200:329].astype(np.float32)
    (found,) = onnxruntime.InferenceSession(tmp_path / "network.onnx").run(None, {"image": image})
    assert found == pytest.approx(network(torch.from_numpy(image)).detach().numpy(), abs=1e-3)
    assert np.tensordot(ODDS, np.exp(found[0]), 1) == pytest.approx(np.ones((3, 8)), abs=1e-4)
