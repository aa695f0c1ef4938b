"""One letter per axis: Y and X, Z for depth, S for the samples of a pixel (RGB), C for other channels, T for time.

Any other letter is a plain list of images.
"""

from __future__ import annotations

from vbdeblur.errors import DeblurError, UsageError

LIST_AXES = "QIRPMAEH"
MAX_SAMPLES = 4


def parse_axes(text: str) -> str:
    axes = text.upper()
    if not (axes.isascii() and axes.isalpha() and len(set(axes)) == len(axes) and 0 <= axes.find("Y") < axes.find("X")):
        raise UsageError(f"axes '{text}' must be one different letter per axis, with Y before X, such as ZYX or YXC")
    return axes


def check_axes(axes: str, shape: tuple[int, ...]) -> str:
    if len(axes) != len(shape):
        raise DeblurError(f"the axes {axes} do not fit the image, whose shape is {describe_shape(shape)}")
    return axes


def stack_axes(count: int) -> str:
    """The usual order for `count` axes with no channels among them."""
    if not 2 <= count <= 4 + len(LIST_AXES):
        raise DeblurError(f"an image has from 2 to {4 + len(LIST_AXES)} axes, and this has {count}")
    return (LIST_AXES + "TZYX")[-count:]


def time_axis(axes: str, shape: tuple[int, ...], fault: str = "there is only one shot to combine") -> int:
    """T; failing that an unnamed axis, or Z, which is what many programs call the pages of any stack."""
    for letter in "T" + LIST_AXES + "Z":
        if letter in axes and shape[axes.index(letter)] > 1:
            return axes.index(letter)
    raise UsageError(f"{fault} ({axes}, {describe_shape(shape)}): if it is a time series, name that axis T")


def looks_like_colour(shape: tuple[int, ...]) -> bool:
    """Whether the last axis is too short to be a stack's width."""
    return len(shape) > 2 and shape[-1] <= MAX_SAMPLES


def describe_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
