"""The file formats that we know. Each has a module with `read` and, if we write it, `write` and `holds`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from vbdeblur.errors import DeblurError, UsageError


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    extensions: tuple[str, ...]  # the first is the usual one
    signatures: tuple[bytes, ...]
    floats: bool = False

    @property
    def codec(self) -> ModuleType:
        return import_module(f"vbdeblur.files.{self.module}")


PNG = Format("PNG", "png", (".png",), (b"\x89PNG",))
TIFF = Format(
    "TIFF", "tiff", (".tif", ".tiff", ".btf", ".lsm", ".stk"), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), floats=True
)
FITS = Format("FITS", "fits", (".fits", ".fit", ".fts", ".fits.fz", ".fits.gz"), (b"SIMPLE", b"\x1f\x8b"), floats=True)
NPY = Format("NumPy", "npy", (".npy",), (b"\x93NUMPY",), floats=True)
PNM = Format("PNM", "pnm", (".pnm", ".pgm", ".ppm", ".pbm", ".pam"), tuple(b"P%d" % kind for kind in range(1, 8)))
JPEG = Format("JPEG", "pillow", (".jpg", ".jpeg", ".jpe", ".jfif"), (b"\xff\xd8\xff",))
WEBP = Format("WebP", "pillow", (".webp",), (b"RIFF",))
BMP = Format("BMP", "pillow", (".bmp",), (b"BM",))
GIF = Format("GIF", "pillow", (".gif",), (b"GIF8",))
FORMATS = (PNG, TIFF, FITS, NPY, PNM, JPEG, WEBP, BMP, GIF)
READ_ONLY = (".gif", ".pbm", ".lsm", ".stk", ".fits.fz", ".fits.gz")

RAW_ADVICE = "it is a camera RAW file: develop it to a 16-bit TIFF first, with darktable, RawTherapee or dcraw"
HEIC_ADVICE = "HEIC and AVIF are not read: convert it to PNG first, with heif-convert or ImageMagick"
_ADVICE = {
    RAW_ADVICE: ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f",
    HEIC_ADVICE: ".heic .heif .hif .avif",
    "this format is not read: convert it to TIFF first, with ImageMagick": (
        ".exr .hdr .j2k .jp2 .jxl .jxr .pcx .pfm .psb .psd .tga .xcf"
    ),
    "this format is not read: export it as OME-TIFF first, with Fiji or bfconvert": (
        ".czi .dcm .dm3 .dm4 .dv .ims .lif .mrc .nd2 .nii .nii.gz .oib .oir .vsi .zvi"
    ),
    "this format is not read: export it as FITS or TIFF first, with Siril": ".ser .xisf",
}
UNREADABLE = {extension: advice for advice, extensions in _ADVICE.items() for extension in extensions.split()}
BY_EXTENSION = {extension: kind for kind in FORMATS for extension in kind.extensions}


def extension_of(path: Path) -> str:
    """The picture extension that the name ends in, in lower case; or nothing."""
    candidates = ("".join(path.suffixes[-2:]).lower(), path.suffix.lower())
    return next((ending for ending in candidates if ending in BY_EXTENSION or ending in UNREADABLE), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(extension_of(path))]


def split_hdu(path: Path) -> tuple[Path, str | None]:
    """The file and the image in it, for a name such as `galaxy.fits[ERR]`."""
    match = re.fullmatch(r"(.+)\[(\w+)\]", path.name)
    return (path.with_name(match[1]), match[2]) if match and extension_of(Path(match[1])) else (path, None)


def identify(path: Path) -> Format:
    """The format of an existing file, from its first bytes: names are often wrong."""
    if path.exists() and not path.is_file():
        raise DeblurError("it is not an ordinary file")
    with path.open("rb") as file:
        start = file.read(16)
    extension = extension_of(path)
    kind = next((kind for kind in FORMATS if start.startswith(kind.signatures)), None)
    if extension in UNREADABLE and kind in (None, TIFF, FITS):  # RAW files start as TIFF does, and .nii.gz as .fits.gz
        raise DeblurError(UNREADABLE[extension])
    if start[4:11] in (b"ftyphei", b"ftypmif", b"ftypavi"):
        raise DeblurError(HEIC_ADVICE)
    if kind is None:
        names = ", ".join(kind.name for kind in FORMATS)
        raise DeblurError(f"it is not an image in a format that is read ({names})" if start else "the file is empty")
    return kind


def output_format(path: Path) -> Format:
    extension = extension_of(path)
    if extension not in BY_EXTENSION or extension in READ_ONLY:
        choices = ", ".join(kind.extensions[0] for kind in FORMATS if kind is not GIF)
        raise UsageError(f"cannot write '{path}': its name must end in one of {choices}")
    return BY_EXTENSION[extension]
