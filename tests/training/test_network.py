"""The network in PyTorch, against the path that restores. Only the train extra can run these."""

import numpy as np
import pytest
from photographs import CAMERA

from vbdeblur.priors.patch import patch_prior
from vbdeblur.solvers.patch import network
from vbdeblur.solvers.patch.cells import to_cells
from vbdeblur.solvers.patch.draft import Draft

torch = pytest.importorskip("torch", reason="only the train extra has it")


def test_training_unrolls_the_rounds_as_restoring_does():
    from vbdeblur.training.cameras import Lens, photograph_of
    from vbdeblur.training.examples import ERROR, FRAME, PERIOD, Example
    from vbdeblur.training.fitting import predict

    kernel = np.full((3, 3), 1 / 9)
    scene = (CAMERA[:96, :96, None] / 255).astype(np.float32)
    ((data, truth),) = photograph_of(scene, Lens(kernel, kernel, 0, 94), np.random.default_rng(0))
    example, draft = Example.of(data, truth, 100)[0], Draft.of(data, patch_prior())
    session = network._session()

    def step(*tensors):
        return map(
            torch.from_numpy, session.run(None, dict(zip(network.INPUTS, map(np.asarray, tensors), strict=True)))
        )

    cells, reach = torch.from_numpy(example.cells[None].astype(np.float32)), example.responses.shape[-1] // 2
    responses = np.fft.rfft2(example.responses, (PERIOD, PERIOD))
    shift = np.exp(2j * np.pi * reach * np.add.outer(np.fft.fftfreq(PERIOD), np.fft.rfftfreq(PERIOD)))
    change = predict(step, cells, torch.from_numpy((responses * shift).real[None].astype(np.float32)))[0][0].numpy()
    error, inside = truth - draft.mean[draft.grid.frame], example.cells[FRAME] > 0
    ours = to_cells([network.refine(draft, 1.0)[0] - draft.mean]) / np.sqrt(np.mean(error**2))
    assert np.std((change - ours)[inside]) < 0.2 * np.std(ours[inside]) < np.std(example.cells[ERROR][inside])
