"""What the network is trained on: simulated photographs, measured and posed just as real ones are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from training.cameras import Lens, SimulatedShot, shoot
from training.scenes import Scenes, log_uniform
from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.model.camera import Camera
from vbdeblur.model.colour import LUMA_CHROMA, mix
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.observer import Observer
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.wiener import STEPS, Wiener
from vbdeblur.operators.base import Operator
from vbdeblur.operators.convolution import Convolution
from vbdeblur.solvers.unrolled.coarse import Coarsening
from vbdeblur.solvers.unrolled.encoding import Encoding
from vbdeblur.solvers.unrolled.fit import at_mean_noise
from vbdeblur.solvers.unrolled.stages import Problem
from vbdeblur.solvers.unrolled.start import BALANCE, SPARE, pose, step_penalties

GRID = 256  # pixels a side, so that examples stack
COLOUR, IN_LIGHT = 0.1, 0.16  # shares of the photographs
EXACT = {False: 0.8, True: 0.35}  # the share whose PSF is exact, by whether they were blurred in light
BRIGHTEST = 1.5  # of the truth that the network is asked for, over white: the rest is never seen
LEAK = 0.05  # how much an error above white counts


class Truth(NamedTuple):
    """Encoded, on the problem's grid."""

    truth: Any
    frame: Any
    ceiling: Any  # above which a value shows as white
    leak: Any
    unresolved: Any  # the squared error of the detail that is finer than the grid


class Transfers(NamedTuple):
    """The operator, as arrays that stack."""

    blur: Any
    steps: Any  # (3, ...): from the spectrum of the gradient to those of the three steps


Example = tuple[Problem, Transfers, Truth]


def example_of(parts: Sequence[Any]) -> Example:
    """From all their fields in a row."""
    first, second = len(Problem._fields), len(Problem._fields) + len(Transfers._fields)
    return Problem(*parts[:first]), Transfers(*parts[first:second]), Truth(*parts[second:])


def example_from(scenes: Scenes, kind: str, rng: np.random.Generator) -> Example:
    """Of `kind` "luma", which a grey image is too, or "chroma"."""
    in_light = rng.random() < (IN_LIGHT if kind == "luma" else 2 * IN_LIGHT)
    lens = Lens.random(rng, rng.random() < EXACT[in_light])
    side, colour = lens.side + max(lens.true.shape), kind == "chroma" or rng.random() < COLOUR
    scene = scenes.colour(rng, side) if colour else scenes.grey(rng, side)[..., None]
    channels, truths, ceiling, lit = _measured(shoot(scene, lens, in_light, rng), rng)
    channel = 0 if kind == "luma" else int(rng.integers(1, 3))
    data = channels[channel]
    if channel:  # a posterior mean is the truth, less some of the detail
        data = replace(data, guide=truths[0] + rng.uniform(0, 0.3) * (channels[0].values - truths[0]))
    return posed(at_mean_noise(data), truths[channel], ceiling + 1e3 * channel, lit, rng)


def _measured(shot: SimulatedShot, rng: np.random.Generator) -> tuple[list[Likelihood], Array, Array, Array]:
    """The likelihoods, and in their terms: the truths, luma's ceiling, and where lights were taken out."""
    block, lens, colour = Block(shot.stored, (0, 0)), shot.lens, len(shot.stored) == 3
    doubt = log_uniform(rng, 0.7, 4) * (0.03 + lens.error) if rng.random() < (0.55 if lens.error else 0.1) else 0.0
    camera = Camera.fit([block], shot.stored.dtype, lens.told, doubt, Settings(linear_light=shot.linear_light))
    observer, (views,) = Observer(
        camera, Convolution(lens.told, shot.stored.shape[1:]), lens.told, as_luma_chroma=colour
    ).calibrated([block])
    spectra = observer.spectra([views], exact_psf=not lens.error and rng.random() < 0.7)
    white = 255 if shot.stored.dtype == np.uint8 else float(shot.truth.max())
    lights = np.stack([view.lights.scene if view.lights else np.zeros_like(view.values) for view in views])
    truth, ceiling = (camera.units.decode(a) - lights for a in (shot.truth, np.full_like(shot.truth, white)))
    truth = np.minimum(truth, camera.units.decode(np.full_like(shot.truth, BRIGHTEST * white)))
    truth, ceiling = (mix(LUMA_CHROMA, a) if colour else a for a in (truth, ceiling))
    return observer.likelihoods(block, views, spectra), truth.astype("f4"), ceiling[0].astype("f4"), lights.max(0) > 0


def posed(data: Likelihood, truth: Array, ceiling: Array, lit: Array, rng: np.random.Generator) -> Example:
    coarsening = Coarsening.suiting(data, log_uniform(rng, 1.6, 3.2))
    coarse, resolved = coarsening.of(data), coarsening.shrink(truth)
    missed = np.minimum(truth, ceiling) - np.minimum(coarsening.enlarge(resolved, truth.shape), ceiling)
    fits = tuple(slice(GRID - SPARE - k + 1) for k in coarse.kernel.shape)
    steps = STEPS if rng.random() < 0.7 else int(rng.integers(1, 5))
    coarse = coarse.crop(fits)
    operator = coarse.operator.padded(SPARE, GRID)
    grid, problem = operator.grid, pose(coarse, operator, coarsening.ratio, steps)
    truth, ceiling, unresolved, lit = (
        grid.embed(a[fits]) for a in (resolved, *map(coarsening.average, (ceiling, missed**2, lit)))
    )
    encoding = Encoding.of(data.levels)
    if data.guide is None:
        truth, ceiling = encoding.encode(truth), encoding.encode(ceiling)
    else:
        truth = (truth - encoding.black) / problem.slope
    frame = grid.embed(np.ones_like(resolved[fits]))
    # Under a light, a chroma is hidden, and luma need only stay white.
    frame *= 1 if data.guide is None else lit == 0
    target = Truth(truth, frame, ceiling, LEAK * (lit == 0), unresolved / problem.slope**2)
    planes = {name: np.broadcast_to(getattr(problem, name), grid.shape) for name in ("linear", "slope", "guide")}
    for name in ("values", "weights", "saturated"):
        planes[name] = grid.embed(np.broadcast_to(getattr(problem, name), coarse.values.shape))
    problem = problem._replace(gamma=np.full((1, 1), problem.gamma or 0), **planes)
    return Problem(*map(_single, problem)), transfers_of(operator, coarse.spectra), Truth(*map(_single, target))


def transfers_of(operator: Operator, spectra: Spectra) -> Transfers:
    """Of a convolution."""
    grid, penalties = operator.grid, step_penalties(spectra, Wiener.of(operator, spectra))
    gains = [b / (operator.mtf2(grid) + penalty(grid.laplacian)) for b, penalty in zip(BALANCE, penalties, strict=True)]
    return Transfers(_single(grid.transfer(operator.kernel)), _single(np.array(gains)))


def _single(array: Array) -> Array:
    return np.array(array, np.complex64 if np.iscomplexobj(array) else np.float32)
