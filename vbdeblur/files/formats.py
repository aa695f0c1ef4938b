"""The registry of file formats. Each names a codec: a module that is imported only when such a file is met.

A codec has `read(path)`, which gives a `Picture`, or a list of them for a file of several series. If its format is
written, it also has `holds(picture, name)` and one of `write(path, picture, name)` and `create(path, pictures)`.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from vbdeblur.errors import DeblurError, UsageError

PLUGIN_GROUP = "vbdeblur.formats"
OUTPUT_KINDS = (".restored", ".variance", ".preview", ".psf", ".draws")
SIGNATURE_BYTES = 512


@dataclass(frozen=True)
class Format:
    name: str
    module: str  # the codec; with a leading dot, one of ours
    extensions: tuple[str, ...]  # the first is the usual one
    signature: bytes | None = None  # a regular expression for the first bytes; without one, the extension decides
    floats: bool = False  # whether it is for arrays of measurements, and not only for pictures
    output: str | None = None  # for a format that is only read: the extension that it is written as
    chooses: bool = False  # whether `read` also takes the number or name of an image in the file
    series: bool = False  # whether `create` takes several pictures
    fragile: bool = False  # whether a damaged file may crash the library that reads it
    extra: str | None = None  # the package's extra that installs what the codec imports

    @property
    def codec(self) -> ModuleType:
        try:
            return import_module(self.module, __package__)
        except ImportError as error:
            remedy = f"install it with pip install 'vbdeblur[{self.extra}]'" if self.extra else str(error)
            raise DeblurError(f"{self.name} files need a library that is missing: {remedy}") from error

    def starts(self, data: bytes) -> bool:
        return self.signature is not None and bool(re.match(self.signature, data, re.DOTALL))


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_PLAIN_FITS = _words(".fits .fit .fts")
_PACKED_FITS = (*(plain + packing for plain in _PLAIN_FITS for packing in _words(".fz .gz .bz2 .xz .zip .z")), ".fz")

PNG = Format("PNG", ".png", (".png",), rb"\x89PNG")
TIFF = Format(
    "TIFF", ".tiff", _words(".tif .tiff .btf .lsm .stk"), rb"II[*+]\0|MM\0[*+]", floats=True, chooses=True, series=True
)
FITS = Format("FITS", ".fits", _PLAIN_FITS + _PACKED_FITS, rb"SIMPLE", floats=True, chooses=True, extra="fits")
NPY = Format("NumPy", ".npy", (".npy",), rb"\x93NUMPY", floats=True)
PNM = Format("PNM", ".pnm", _words(".pnm .pgm .ppm .pbm .pam"), rb"P[1-7]")
JPEG = Format("JPEG", ".pillow", _words(".jpg .jpeg .jpe .jfif"), rb"\xff\xd8\xff")
WEBP = Format("WebP", ".pillow", (".webp",), rb"RIFF....WEBP")
BMP = Format("BMP", ".pillow", (".bmp",), rb"BM")
GIF = Format("GIF", ".pillow", (".gif",), rb"GIF8", output=".png")
HEIC = Format(
    "HEIC", ".heif", _words(".heic .heif .hif"), rb"....ftyp(he[iv][cxms]|m[is]f1)", output=".png", fragile=True
)
AVIF = Format("AVIF", ".heif", (".avif",), rb"....ftyp(....){0,6}avi[fs]", output=".png", fragile=True)
_RAWS = ".dng .3fr .arw .cr2 .cr3 .crw .dcr .erf .fff .iiq .k25 .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .raw .rw2"
RAW = Format(
    "camera RAW", ".camera_raw", _words(f"{_RAWS} .rwl .sr2 .srf .srw .x3f"), output=".tif", fragile=True, extra="raw"
)
CZI = Format(
    "CZI", ".microscopes.czi", (".czi",), rb"ZISRAWFILE", floats=True, output=".ome.tif", fragile=True, extra="czi"
)
ND2 = Format("ND2", ".microscopes.nd2", (".nd2",), rb"\xda\xce\xbe\x0a", floats=True, output=".ome.tif", extra="nd2")
LIF = Format("LIF", ".microscopes.lif", (".lif",), rb"\x70\0\0\0....\x2a", floats=True, output=".ome.tif", extra="lif")
ZARR = Format("OME-Zarr", ".zarr", (".ome.zarr", ".zarr"), floats=True, series=True, extra="zarr")
SER = Format("SER", ".ser", (".ser",), rb"LUCAM-RECORDER", output=".tif")
VIDEO = Format(
    "video",
    ".video",
    _words(".mp4 .m4v .mov .avi .mkv .webm"),
    rb"RIFF....AVI |....(ftyp(?!crx )|moov|mdat|wide)|\x1a\x45\xdf\xa3",
    output=".tif",
    fragile=True,
    extra="video",
)
PLANES = Format("folder of planes", ".planes", (), floats=True, output=".ome.tif")
FORMATS = (PNG, TIFF, FITS, NPY, PNM, JPEG, WEBP, BMP, GIF, AVIF, HEIC, RAW, CZI, ND2, LIF, ZARR, SER, VIDEO)
READ_ONLY = (".pbm", ".lsm", ".stk", *_PACKED_FITS)  # of formats that are written under other extensions

OTHER_VIDEO = rb"(....)?G.{187}(....)?G.{187}(....)?G|\0\0\x01[\xb3\xba]|FLV\x01|\x30\x26\xb2\x75"
_ADVICE = {
    "this format is not read: convert it to TIFF first, with ImageMagick": (
        ".exr .hdr .j2k .jp2 .jxl .jxr .pcx .pfm .psb .psd .tga .xcf"
    ),
    "this format is not read: export it as OME-TIFF first, with Fiji or bfconvert": (
        ".dcm .dm3 .dm4 .dv .ims .mrc .nii .nii.gz .oib .oir .vsi .zvi"
    ),
    "this format is not read: export it as FITS or TIFF first, with Siril": ".xisf",
}
UNREADABLE = {extension: advice for advice, extensions in _ADVICE.items() for extension in extensions.split()}
BY_EXTENSION = {extension: kind for kind in FORMATS for extension in kind.extensions}


@cache
def plugins() -> tuple[list[Format], list[str]]:
    """Other packages' formats, and why any can't be loaded. They are sought only when ours don't answer."""
    from importlib.metadata import entry_points

    found, broken = [], []
    for point in entry_points(group=PLUGIN_GROUP):
        try:
            found.append(point.load())
        except Exception as error:  # which must not cost the files that don't need it
            broken.append(f"; the format '{point.name}' cannot be loaded ({error})")
    return found, broken


def named_format(path: Path) -> tuple[str, Format | None]:
    """The picture extension that the name ends in, in lower case, and its format if that is read."""
    endings = ("".join(path.suffixes[-2:]).lower(), path.suffix.lower())
    if ours := next((ending for ending in endings if ending in BY_EXTENSION), None):
        return ours, BY_EXTENSION[ours]
    theirs = {extension: kind for kind in (plugins()[0] if path.suffix else ()) for extension in kind.extensions}
    ending = next((ending for ending in endings if ending in theirs or ending in UNREADABLE), "")
    return ending, theirs.get(ending)


def extension_of(path: Path) -> str:
    return named_format(path)[0]


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(extension_of(path))]


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key that sorts as people count: 1, 2, 10, and in any letter case."""
    parts = re.split("([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def is_output(path: Path) -> bool:
    """Whether it is named as our outputs are."""
    return stem_of(path).removesuffix(".ome").endswith(OUTPUT_KINDS)


def split_hdu(path: Path) -> tuple[Path, str | None]:
    """The file and the image in it, for a name such as `galaxy.fits[ERR]`."""
    match = re.fullmatch(r"(.+)\[(\w+)\]", path.name)
    return (path.with_name(match[1]), match[2]) if match and extension_of(Path(match[1])) else (path, None)


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zgroup", ".zarray"))


def identify(path: Path) -> Format:
    """The format of an existing file, from its first bytes: names are often wrong."""
    extension, named = named_format(path)
    if path.is_dir():
        return ZARR if is_zarr(path) else PLANES
    if path.exists() and not path.is_file():
        raise DeblurError("it is not an ordinary file")
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    if not start:
        raise DeblurError("the file is empty")
    kind = next((kind for kind in FORMATS if kind.starts(start)), None)
    # Many formats are TIFF on the outside, and a packed FITS file starts as its packing does.
    if named and kind in (None, TIFF) and (named.signature is None or named.starts(start)):
        return named
    if kind is None and (extension in _PACKED_FITS or (start.startswith(b"\x1f\x8b") and extension not in UNREADABLE)):
        return FITS
    if not named and extension and kind in (None, TIFF):
        raise DeblurError(UNREADABLE[extension])
    if kind := kind or next((kind for kind in plugins()[0] if kind.starts(start)), None):
        return kind
    if re.match(OTHER_VIDEO, start, re.DOTALL):
        raise DeblurError("this kind of video is not read: put it in an MKV file first, with ffmpeg -codec copy")
    if named:
        raise DeblurError(f"it is not an image in a format that is read, though it is named as {named.name}")
    names = ", ".join(kind.name for kind in (*FORMATS, *plugins()[0]))
    raise DeblurError(f"it is not an image in a format that is read ({names}){''.join(plugins()[1])}")


def output_format(path: Path) -> Format:
    extension, kind = named_format(path)
    if not kind or kind.output or extension in READ_ONLY:
        choices = ", ".join(kind.extensions[0] for kind in FORMATS if not kind.output)
        raise UsageError(f"cannot write '{path}': its name must end in one of {choices}")
    return kind


def is_same_format(one: Path, other: Path) -> bool:
    """Of two outputs."""
    is_ome = {stem_of(path).lower().endswith(".ome") for path in (one, other)}
    return output_format(one) is output_format(other) and len(is_ome) == 1
