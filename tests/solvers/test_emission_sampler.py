"""`vb:emission`'s error bars against Hamiltonian Monte Carlo, under the same prior with its precisions frozen."""

import numpy as np
from photographs import expose
from scipy import linalg, sparse

from vbdeblur import psf
from vbdeblur.operators.convolution import Convolution
from vbdeblur.priors.emission import Prior
from vbdeblur.solvers.emission.descent import Descent
from vbdeblur.solvers.emission.uncertainty import EmissionErrors, posterior_mean, variances

SIDE, STARS = 18, {(4, 5): 60.0, (12, 12): 400.0}


def prior_matrix(precision):
    n = len(precision.level)
    step, eye = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n)), sparse.eye_array(n)
    steps = sparse.vstack([sparse.kron(step, eye), sparse.kron(eye, step)])
    level, slope, curvature = (part.ravel().astype(float) for part in precision)
    laplacian, slope = steps.T @ steps, sparse.diags_array(abs(steps) @ slope / 2)
    return 3 * (
        sparse.diags_array(level) + steps.T @ slope @ steps + laplacian @ sparse.diags_array(curvature) @ laplacian
    )


def sampled_light(blur, values, prior, start, count):
    def energy_and_slope(signed):
        roots = abs(signed)
        residual, pull = blur @ roots**3 - values, prior @ roots
        return (residual @ residual + roots @ pull) / 2, np.sign(signed) * (3 * roots**2 * (residual @ blur) + pull)

    jacobian, rng = blur * 3 * start**2, np.random.default_rng(0)
    whitener = linalg.inv(linalg.cholesky(jacobian.T @ jacobian + prior + np.eye(len(start))))
    state, draws = (start, *energy_and_slope(start)), []
    for _ in range(count):
        (roots, energy, slope), momentum = state, rng.standard_normal(len(start))
        before, size = energy + momentum @ momentum / 2, rng.uniform(0.02, 0.06)
        for _ in range(25):
            momentum = momentum - size / 2 * slope @ whitener
            roots = roots + size * whitener @ momentum
            energy, slope = energy_and_slope(roots)
            momentum = momentum - size / 2 * slope @ whitener
        state = (roots, energy, slope) if before - energy - momentum @ momentum / 2 > np.log(rng.random()) else state
        draws.append(abs(state[0]) ** 3)
    return np.array(draws[count // 5 :])


def test_the_error_bars_of_stars_are_the_samplers():
    kernel, scene = psf("gauss:1")[1:-1, 1:-1].astype(np.float32), np.zeros((SIDE, SIDE))
    for place, flux in STARS.items():
        scene[place] = flux
    values = expose(np.pad(scene, len(kernel) // 2), kernel, 1)[0].astype(np.float32)
    descent = Descent(values, np.ones_like(values), None, Convolution(kernel, values.shape), Prior.of(1, 1, 2))
    for step in range(26):
        descent.step(step)
    operator, (flux, shape) = descent.operator, variances(descent)
    blur = np.array(
        [operator.apply(point.reshape(descent.light.shape)).ravel() for point in np.eye(descent.light.size)]
    ).T
    above = values.ravel() - blur @ descent.background.values().ravel()
    light = sampled_light(blur, above, prior_matrix(descent.precision).toarray(), descent.roots.ravel() * 1.0, 150)
    draws = (light.reshape(-1, *descent.light.shape) + descent.background.values())[:, *operator.frame]
    errors, covariance = draws - posterior_mean(descent)[0], EmissionErrors(flux, shape, kernel, (0, 0)).covariance()
    for row, column in STARS:
        aperture = np.zeros_like(values)
        aperture[row - 2 : row + 3, column - 2 : column + 3] = 1
        of_sum = np.vdot(aperture, covariance(aperture)) / (aperture * draws).sum((1, 2)).var()
        of_pixels = np.vdot(aperture, flux + shape) / np.vdot(aperture, np.mean(errors**2, 0))
        # The calibration allows for what this prior leaves out, such as a star between pixels. So it is wider.
        assert 0.9 < of_sum**0.5 < 1.8 and 0.9 < of_pixels**0.5 < 5
