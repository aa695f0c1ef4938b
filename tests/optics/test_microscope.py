"""The microscopes' PSFs, against closed forms, published widths and a sum of plane waves."""

import math

import numpy as np
import pytest
from scipy import signal, special

from vbdeblur.errors import UsageError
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


def kernel_of(spec, shape):
    return load_psfs([spec], Setting("ZYX", shape))[0].kernel


def test_two_photon_is_the_square_of_the_airy_pattern_across_and_of_the_sinc_along():
    kernel = kernel_of("two-photon:na=0.1,excitation=900,index=1.33,pixel=300,step=20000", (9, 40, 40))
    z, y, x = (n // 2 for n in kernel.shape)
    v = 2 * math.pi / 900 * 0.1 * 300 * np.arange(x + 1).clip(1e-6)
    assert scaled(kernel[z, y, x:]) == pytest.approx((2 * special.j1(v) / v) ** 4, abs=5e-3)
    along = np.sinc(20000 * np.arange(z + 1) * 0.1**2 / (2 * 900 * 1.33)) ** 4
    assert scaled(kernel[z:, y, x]) == pytest.approx(along, abs=5e-3)


def test_two_photon_has_the_textbooks_widths():
    """Its 1/e radii are 0.32 λ / (√2 NA), and 0.532 λ / (√2 (n − √(n² − NA²)))."""
    kernel = kernel_of("two-photon:na=0.6,excitation=900,index=1.33,pixel=40,step=200", (25, 30, 30))
    radii = np.array([0.532 / (1.33 - math.sqrt(1.33**2 - 0.36)), 0.32 / 0.6]) * 900 / math.sqrt(2)
    assert widths(kernel, 200, 40) == pytest.approx(2 * math.sqrt(math.log(2)) * radii, rel=0.04)


def test_a_light_sheet_lights_each_plane_by_its_gaussian_and_leaves_the_focal_one_alone():
    optics = "na=0.5,wavelength=520,index=1.33,pixel=200,step=500"
    sheet, wide = (
        kernel_of(spec, (12, 90, 90)) for spec in (f"light-sheet:{optics},thickness=3", f"widefield:{optics}")
    )
    heights = 0.5 * (np.arange(len(sheet)) - len(sheet) // 2)
    assert scaled(sheet.sum((1, 2))) == pytest.approx(np.exp(-0.5 * (2.3548 * heights / 3) ** 2), abs=0.01)
    assert widths(sheet, 500, 200)[1] == pytest.approx(widths(wide, 500, 200)[1], rel=1e-3)


def test_a_spinning_disk_is_a_lattice_of_pinholes_that_turns():
    """The disk is drawn on a fine grid and convolved there. Sums over planes and rings don't see its angle."""
    optics, shape = "na=0.6,index=1.33,pixel=50,step=1500", (7, 330, 330)
    image = laser = kernel_of(f"widefield:{optics},wavelength=520", shape)
    found = kernel_of(f"spinning-disk:{optics},wavelength=520,excitation=520,pinhole=1,spacing=3", shape)
    half, radius = image.shape[1] // 2, 0.61 * 520 / 0.6 / 50
    y, x = np.indices((4 * half + 1,) * 2) - 2 * half
    cell = np.array([1, math.sqrt(3)]) * 6 * radius  # holds two holes
    holes = sum(
        (
            radius
            + 0.5
            - np.hypot(*((at / size + shift) % 1 * size - size / 2 for at, size in zip((y, x), cell, strict=True)))
        ).clip(0, 1)
        for shift in (0, 0.5)
    )
    expected = image * signal.fftconvolve(holes[None], laser, "valid", (1, 2))
    assert scaled(found.sum((1, 2))) == pytest.approx(scaled(expected.sum((1, 2))), abs=0.01)
    assert scaled(found[6, half]) == pytest.approx(scaled(expected[6, half]), abs=0.01)
    assert scaled(found.sum((1, 2)))[0] > 0.1  # the crosstalk


def test_a_disk_with_one_closed_pinhole_is_a_confocal():
    optics = "na=1.2,wavelength=560,excitation=488,index=1.33,pinhole=0.1,pixel=60,step=200"
    disk, scanner = (
        kernel_of(spec, (4, 15, 15)) for spec in (f"spinning-disk:{optics},spacing=30", f"confocal:{optics}")
    )
    assert scaled(disk) == pytest.approx(scaled(scanner), abs=0.01)


@pytest.mark.parametrize(
    ("spec", "used", "codes"),
    [
        ("two-photon", "na=1,excitation=920,index=1.33", []),
        ("light-sheet:thickness=2", "na=1,wavelength=525,index=1.33,thickness=2", ["psf-microscope"]),
        ("spinning-disk", "na=1,wavelength=525,excitation=920,index=1.33,pinhole=2,spacing=5", ["psf-assumed"]),
    ],
)
def test_the_file_gives_the_other_microscopes_numbers(spec, used, codes):
    setting = Setting("ZYX", (6, 20, 20), (400, 150, 150), channels=(Channel("", "confocal", 1.0, 1.33, 525, 920, 2),))
    (found,) = load_psfs([spec], setting)
    assert found.spec == f"{spec.partition(':')[0]}:{used},pixel=150,step=400"
    assert [notice.code for notice in found.notices] == codes
    assert np.array_equal(load_psfs([found.spec], setting)[0].kernel, found.kernel)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("two-photon:", "missing .excitation"),
        ("two-photon:excitation=488,", "infrared"),
        ("light-sheet:wavelength=520,", "missing .thickness"),
        ("light-sheet:wavelength=520,thickness=3000,", "micrometres"),
        ("spinning-disk:wavelength=520,spacing=250,", "diameters"),
        ("spinning-disk:wavelength=520,pinhole=0,", "open"),
    ],
)
def test_a_missing_number_or_a_wrong_unit_is_named(spec, cause):
    with pytest.raises(UsageError, match=cause):
        psf(f"{spec}na=1,index=1.33,pixel=100,step=300")
