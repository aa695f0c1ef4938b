"""Estimate lights that are far brighter than white, so that their blur can be taken out of the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import Spectra

C=dict(steps=150,rho=.03,tau=3.,l1=3.,eps=1.,sm=.3,cover=.6,e1=.05,e2=.3,e3=.1,soft=0.,keep=0.,relax=1.6)

@dataclass(frozen=True)
class Lights:
    """Each with the frame's shape."""

    scene: Array
    variance: Array
    glare: Array  # their blur
    doubt: Array  # the variance of that


def find_lights(values: Array, weights: Array, clipped: Array, kernel: Array, spectra: Spectra) -> Lights | None:
    grid = Grid(values.shape, kernel.shape, 8)
    blur = grid.transfer(kernel)
    passed, L = power(blur), grid.laplacian
    noise = grid.mean(spectra.random(L)) + 1e-5
    scene = np.minimum(spectra.scene(L), 0.02 / (L + 1e-5) ** 1.2)
    scene = 0.01 / (L + 1e-5) ** 1.2
    y, w, bound = grid.extend(values), grid.embed(weights), grid.embed(clipped)
    support = grid.filter((bound | (w == 0)).astype(np.float32), blur.conj()) > C['cover']
    support &= grid.filter(bound.astype(np.float32), blur.conj()) > 0.1
    rho, tau = C['rho'], C['tau'] * noise
    smooth = noise * C['sm'] * L
    data_share = w / (w + rho)
    a = noise / scene
    b = tau + smooth
    # minimise rho|H(s+l) - u|² + a|s|² + smooth|l|² + tau|l - v|²
    k = rho * passed
    det = k * (a + b) + a * b
    u_dual, v_dual, u, v = np.zeros_like(y), np.zeros_like(y), y, np.zeros_like(y)
    price = C['l1'] * noise / tau
    back = rho * blur.conj()
    for step in range(C['steps']):
        p, q = back * grid.forward(u - u_dual), tau * grid.forward(v - v_dual)
        light = grid.inverse((a * p + (k + a) * q) / det)
        seen = grid.inverse(blur * ((a + b) * p + a * q) / det)
        r = C['relax']
        u_dual += r * seen + (1 - r) * u
        v_dual += r * light + (1 - r) * v
        u = u_dual + np.where(bound & (u_dual > y), 0, data_share * (y - u_dual))
        v = np.maximum(v_dual - price / (1 + v / C['eps']), 0) * support
        u_dual -= u
        v_dual -= v
    glare = grid.filter(v, blur)
    near = ndimage.maximum_filter(np.minimum(v,1), 3)
    edge = near - ndimage.minimum_filter(np.minimum(v,1), 3)
    doubt = np.where(bound & (glare > 0.05), 1e9, (C['e1'] * glare) ** 2)
    return Lights(*(a[grid.frame] for a in (v, (C['e2'] * edge) ** 2 + (C['e3'] * v) ** 2, glare, doubt)))
