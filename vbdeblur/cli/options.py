"""The options that commands share, and the kinds of value that options take."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from vbdeblur.core.settings import WEIGHT_RULES, parse_bytes
from vbdeblur.files.formats import FORMATS, is_zarr, output_format, split_hdu

PATH = click.Path(path_type=Path, readable=False)

axes = click.option("--axes", metavar="LETTERS", help="The image's axes, such as ZYX, CYX or YXS (S is RGB).")
hdu = click.option("--hdu", metavar="N", help="Which image of a file that holds several.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Say nothing but errors.")
tracebacks = click.option("-v", "--verbose", is_flag=True, expose_value=False, help="Show tracebacks.")


def _is_image(text: str) -> bool:
    path = split_hdu(Path(text))[0]
    return os.path.isfile(path) or is_zarr(path)


class Value(click.ParamType):
    """Text that `parse` converts, or refuses with a ValueError."""

    expected = ""

    def parse(self, text: str) -> Any:
        return text

    def suggestions(self) -> list[str]:
        return []

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"'{value}' is not {self.expected}", param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        matches = [CompletionItem(word) for word in self.suggestions() if word.startswith(incomplete)]
        return matches or [CompletionItem(incomplete, type="file")]


class Method(Value):
    name = "method"

    def suggestions(self) -> list[str]:
        from vbdeblur.solvers import solver_names

        return solver_names()


class Spec(Value):
    name = "spec"

    def suggestions(self) -> list[str]:
        from vbdeblur.optics.specs import BLIND, FAMILIES, NONE

        return [*BLIND, NONE, *(f"{family}:" for family in FAMILIES)]


class Weight(Value):
    name, expected = "weight", f"a number or one of {', '.join(WEIGHT_RULES)}"

    def parse(self, text: str) -> float | str:
        return text if text in WEIGHT_RULES else float(text)

    def suggestions(self) -> list[str]:
        return list(WEIGHT_RULES)


class NumberOrFile(Value):
    name, expected = "number|file", "a number or an image file"

    def parse(self, text: str) -> float | Path:
        return Path(text) if _is_image(text) else float(text)


class Extension(Value):
    name, expected = "ext", "a format that is written, such as jpg, png, tif or fits"

    def parse(self, text: str) -> str:
        extension = "." + text.removeprefix(".")
        output_format(Path("_").with_suffix(extension))
        return extension

    def suggestions(self) -> list[str]:
        return [kind.extensions[0][1:] for kind in FORMATS if not kind.output]


class Rectangle(Value):
    name, expected = "x,y,w,h", "a corner and a size in pixels, such as 100,50,256,256"

    def parse(self, text: str) -> tuple[int, int, int, int]:
        x, y, width, height = map(int, text.split(","))
        if min(x, y) < 0 or min(width, height) < 1:
            raise ValueError(text)
        return x, y, width, height


class MaskOrRectangle(Rectangle):
    name, expected = "mask|x,y,w,h", "an image file, or a corner and a size in pixels such as 100,50,256,256"

    def parse(self, text: str) -> Any:
        return Path(text) if _is_image(text) else super().parse(text)


class Bytes(Value):
    name, expected = "size", "an amount of memory, such as 500M or 2G"

    def parse(self, text: str) -> int:
        return parse_bytes(text)
