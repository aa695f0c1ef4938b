"""Training in PyTorch, against the path that restores. Only the train extra can run these."""

from functools import cache

import numpy as np
import pytest
from PIL import Image
from skimage import data

from vbdeblur.linalg.grid import Grid
from vbdeblur.solvers.unrolled import network
from vbdeblur.solvers.unrolled.stages import Physics

torch = pytest.importorskip("torch", reason="only the train extra has it")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    from training.scenes import Scenes

    folder = tmp_path_factory.mktemp("photographs")
    Image.fromarray(data.coffee()).save(folder / "coffee.png")
    return Scenes(folder)


@cache
def batch_of(scenes, kind):
    from training.examples import example_from

    return torch.utils.data.default_collate([example_from(scenes, kind, np.random.default_rng(n)) for n in range(3)])


@pytest.mark.parametrize("kind", network.STAGES)
def test_training_unrolls_the_stages_as_restoring_does(scenes, kind):
    from training.fitting import loss_and_gain, predict
    from training.weights import exported_stages

    problem, transfers, target = batch_of(scenes, kind)
    encoded, variance = predict(exported_stages(network.FOLDER, kind), problem, transfers, kind == "chroma")
    single = type(problem)(*(part[0].numpy() for part in problem))
    single = single if kind == "chroma" else single._replace(guide=np.zeros(()))
    grid, (blur, gains) = Grid(single.start.shape, (1, 1)), (part[0].numpy() for part in transfers)
    physics = Physics(
        lambda light: grid.filter(light, blur), lambda r: [grid.filter(r, blur.conj() * g) for g in gains]
    )
    ours = network.refine(single, physics, grid)[0]
    assert np.std(encoded[0].numpy() - ours) < 0.15 * np.std(ours - single.start)
    assert loss_and_gain(encoded, variance, problem.start, target)[1] > 0.2


@pytest.mark.parametrize("kind", network.STAGES)
def test_the_shipped_weights_load_back_into_pytorch(scenes, kind):
    from training.__main__ import MOST_DISAGREEMENT
    from training.weights import disagreement, load_stages

    loaded, random = (
        disagreement(load_stages(kind, start), network.FOLDER, kind, batch_of(scenes, kind))
        for start in (network.FOLDER, None)
    )
    assert max(loaded) < 0.12 and np.greater(random, MOST_DISAGREEMENT).any()


def test_a_seed_gives_the_same_weights_again():
    from training.fitting import train
    from training.pool import Examples, Pool
    from training.weights import load_stages

    def trained(seed):
        stages = load_stages("chroma", network.FOLDER)[-1:]
        assert [
            step for step, _ in train(stages, Pool(Examples([], "chroma", seed), 1, 2, 4, 0, "cpu"), True, 2, 1e-3)
        ] == [1, 2]
        return torch.nn.utils.parameters_to_vector(map(torch.Tensor.contiguous, stages.parameters()))

    first, again, other = map(trained, (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_the_schedule_warms_up_holds_and_falls():
    from training.fitting import schedule

    assert [schedule(step, 10_000) for step in (100, 1000, 6001, 10_000)] == pytest.approx([0.5, 1, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize("ways", [(1, 0, 0), (0, 1, 0), (1, 0, 1), (1, 1, 1)])
def test_a_mirrored_problem_asks_for_the_mirrored_change(scenes, ways):
    from training.fitting import physics_of
    from training.symmetry import turned

    def change(problem, transfers):
        physics = physics_of(transfers)
        return physics.steps(problem.residual(physics.predict(problem.light(problem.start))))[0]

    problem, transfers, target = batch_of(scenes, "luma")
    *mirrored, expected = turned((problem, transfers, target._replace(truth=change(problem, transfers))), *ways)
    assert (change(*mirrored) - expected.truth).std() < 1e-3 * expected.truth.std()


def test_muon_steps_along_the_orthogonal_factor_of_the_gradient():
    from training.muon import Muon

    layer = torch.zeros(8, 4, 3, 3, requires_grad=True)
    layer.grad = torch.randn(layer.shape, generator=torch.Generator().manual_seed(0))
    Muon([layer], torch.tensor(1.0), 0).step()
    left, _, right = torch.linalg.svd(layer.grad.flatten(1), full_matrices=False)
    assert torch.cosine_similarity(-layer.flatten(), (left @ right).flatten(), 0) > 0.97


def test_the_batched_physics_are_the_operators():
    from training.examples import GRID, transfers_of
    from training.fitting import physics_of
    from vbdeblur.model.spectrum import Spectra
    from vbdeblur.operators.convolution import Convolution
    from vbdeblur.solvers.unrolled import start

    rng, spectra = np.random.default_rng(0), Spectra(1e-3, 1.2, 0, 0, 1e-5)
    operator = Convolution(rng.dirichlet(np.ones(30)).reshape(5, 6), (40, 50)).padded(start.SPARE, GRID)
    grid, scene, residual = operator.grid, rng.random((GRID, GRID), np.float32), rng.random((40, 50), np.float32)
    ours = physics_of(torch.utils.data.default_collate([transfers_of(operator, spectra)]))
    theirs = start.physics_of(operator, spectra)
    assert ours.predict(torch.tensor(scene))[0].numpy()[grid.frame] == pytest.approx(theirs.predict(scene), abs=1e-5)
    for step, expected in zip(ours.steps(torch.tensor(grid.embed(residual))), theirs.steps(residual), strict=True):
        assert abs(step[0].numpy() - expected).max() < 1e-4 * abs(expected).max()


def test_a_chromas_target_is_the_scene_that_its_data_show():
    from training.examples import posed
    from vbdeblur.model.likelihood import Levels, Likelihood
    from vbdeblur.model.spectrum import Spectra
    from vbdeblur.operators.convolution import Convolution

    rng, ones = np.random.default_rng(0), np.ones((40, 40), np.float32)
    chroma, luma = rng.random((2, 40, 40), np.float32) / 5
    spectra, levels = Spectra(1e-3, 1.2, 0, 1e-5), Levels(-0.2, -0.3, 0.7)
    unblurred = Likelihood(
        chroma, ones, Convolution(np.ones((1, 1)), (40, 40)), spectra, True, (0, 0), guide=luma, levels=levels
    )
    problem, _, target = posed(unblurred, chroma, 1e3 * ones, 0 * ones, rng)
    assert problem.light(target.truth)[target.frame > 0] == pytest.approx(problem.values[target.frame > 0], abs=1e-5)
