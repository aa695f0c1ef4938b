"""The microscopes' PSFs, against closed forms, published widths and a sum of plane waves."""

import math

import numpy as np
import pytest
from scipy import special

from vbdeblur.files.description import Channel
from vbdeblur.files.psf import Setting, load_psf, load_psfs, psf
from vbdeblur.optics.microscope import Objective

OIL = "widefield:na=1.4,wavelength=520,index=1.515"


def scaled(values):
    return values / values.max()


def width(profile, spacing):
    """At half the maximum."""
    fine = np.interp(np.arange(0, len(profile) - 1, 0.01), np.arange(len(profile)), scaled(profile))
    return 0.01 * spacing * np.count_nonzero(fine > 0.5)


def widths(kernel, step, pixel):
    z, y, x = (n // 2 for n in kernel.shape)
    return width(kernel[:, y, x], step), width(kernel[z, y], pixel)


def test_a_low_aperture_gives_the_airy_pattern_across_and_a_sinc_along():
    lens, radii, heights = Objective(0.05, 1.33, 1.33, 0), np.linspace(1e-3, 3e4, 99), np.linspace(0, 6e5, 50)
    v = 2 * math.pi / 520 * 0.05 * radii
    assert scaled(lens.intensity(np.zeros(1), radii, 520)[0]) == pytest.approx((2 * special.j1(v) / v) ** 2, abs=1e-3)
    along = np.sinc(heights * 0.05**2 / (2 * 520 * 1.33)) ** 2
    assert scaled(lens.intensity(heights, np.zeros(1), 520)[:, 0]) == pytest.approx(along, abs=1e-3)


@pytest.mark.parametrize(("sample", "depth"), [(1.515, 0), (1.4, 4000)])
def test_a_high_aperture_is_the_sum_of_its_plane_waves(sample, depth):
    """Each ray of a Cartesian pupil carries its own polarisation through the coverslip. No Bessel function is used."""
    k, (u, v) = 2 * math.pi / 520, np.meshgrid(*[(np.arange(300) - 149.5) / 150 * 1.3] * 2)
    inside = np.hypot(u, v) < 1.3
    u, v = u[inside], v[inside]
    na, turn = np.hypot(u, v), np.arctan2(v, u)
    oil, cell = np.sqrt(1 - (na / 1.515) ** 2), np.sqrt(1 - (na / sample) ** 2)
    s, p = 2 * 1.515 * oil / (1.515 * oil + sample * cell), 2 * 1.515 * oil / (sample * oil + 1.515 * cell)
    radial = np.array([cell * np.cos(turn), cell * np.sin(turn), na / sample])
    around = np.array([-np.sin(turn), np.cos(turn), 0 * turn])
    fields = [p * radial * np.cos(turn - axis) - s * around * np.sin(turn - axis) for axis in (0, math.pi / 2)]
    heights, radii = 1.1 * depth + np.arange(-900, 901, 300.0), np.arange(0, 800, 100.0)
    paths = (depth * sample * cell - np.outer(heights, 1.515 * oil))[:, None] + np.outer(radii, u)
    expected = (abs(np.exp(1j * k * paths) / np.sqrt(oil) @ np.concatenate(fields).T) ** 2).sum(-1)
    found = Objective(1.3, 1.515, sample, depth).intensity(heights, radii, 520)
    assert scaled(found) == pytest.approx(scaled(expected), abs=3e-3)


def test_the_widths_are_the_textbooks():
    """0.51 λ / NA across and 0.88 λ / (n − √(n² − NA²)) along; with a closed pinhole, 0.37 and 0.64."""
    optics, along = "na=0.6,wavelength=500,index=1.33,pixel=30,step=100", 500 / (1.33 - math.sqrt(1.33**2 - 0.36))
    wide = load_psfs([f"widefield:{optics}"], Setting("ZYX", (25, 30, 30)))[0].kernel
    assert widths(wide, 100, 30) == pytest.approx([0.88 * along, 0.51 * 500 / 0.6], rel=0.04)
    closed = load_psfs([f"confocal:{optics},excitation=500,pinhole=0"], Setting("ZYX", (25, 30, 30)))[0].kernel
    assert widths(closed, 100, 30) == pytest.approx([0.64 * along, 0.37 * 500 / 0.6], rel=0.04)


def test_an_open_pinhole_leaves_the_lasers_own_focus():
    optics, setting = "na=1.2,index=1.33,pixel=80,step=200", Setting("ZYX", (4, 12, 12))
    specs = f"confocal:{optics},wavelength=600,excitation=488,pinhole=15", f"widefield:{optics},wavelength=488"
    opened, laser = (load_psfs([spec], setting)[0].kernel for spec in specs)
    assert scaled(opened) == pytest.approx(scaled(laser), abs=0.01)


@pytest.mark.parametrize("pixel", [100, 400])
def test_a_widefield_psf_reaches_across_the_stack_with_the_light_of_every_plane(pixel):
    (found,) = load_psfs(["widefield:0.9,520,1.33"], Setting("ZYX", (20, 200, 200), (300, pixel, pixel)))
    light = found.kernel.sum((1, 2))
    assert len(light) == 39 and found.kernel.argmax() == found.kernel.size // 2
    assert scaled(light) == pytest.approx(np.ones(39), abs=0.04)


def test_depth_in_water_lowers_the_peak_and_skews_the_axis():
    top, deep = (psf(f"{OIL},pixel=100,step=200,sample=1.33,depth={depth}") for depth in (0, 15))
    axis = deep[:, deep.shape[1] // 2, deep.shape[2] // 2]
    middle = len(axis) // 2
    assert axis.argmax() == middle and deep.max() < 0.6 * top.max()
    assert axis[middle + 3 :].sum() > 1.5 * axis[: middle - 2].sum()


def test_the_spec_overrides_the_files_voxel():
    assert np.array_equal(load_psf(OIL + ",step=300", voxel=(999, 99, 99)).kernel, psf(OIL + ",pixel=99,step=300"))


def test_the_file_gives_each_channels_numbers_and_the_spec_repeats_them():
    channels = tuple(Channel("", "confocal", 0.95, 1.0, nm, nm - 40, 1.2) for nm in (525, 610))
    setting = Setting("CZYX", (2, 8, 20, 20), (400, 150, 150), channels=channels)
    green, red = load_psfs(["confocal:pinhole=1"], setting)
    assert green.spec == "confocal:na=0.95,wavelength=525,excitation=485,index=1,pinhole=1,pixel=150,step=400"
    assert (
        np.array_equal(load_psfs([red.spec], setting)[0].kernel, red.kernel) and red.kernel.max() < green.kernel.max()
    )
    assert [notice.code for notice in load_psfs(["widefield"], setting)[0].notices] == ["psf-microscope"]
