"""What the user asked to have done to every input, and what came of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vbdeblur.api import is_estimated
from vbdeblur.batch.inputs import Identity, identity
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Keep, Settings
from vbdeblur.errors import UsageError, explain
from vbdeblur.files.aids import open_aid
from vbdeblur.files.formats import is_same_format, is_zarr, split_hdu
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf import Setting, is_matrix, load_psfs
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import needs_voxel
from vbdeblur.pipeline.draws import check_draws
from vbdeblur.pipeline.run import Summary
from vbdeblur.pipeline.unused import unused, unused_settings
from vbdeblur.solvers import abilities, load_solver


@dataclass(frozen=True)
class Request:
    psfs: tuple[str, ...]
    settings: Settings = field(default_factory=Settings)
    output: Path | None = None  # a file, or a folder
    output_is_folder: bool = True
    extension: str | None = None  # of the images that get default names
    recursive: bool = False
    stack: bool = False  # whether a folder is the planes of one image
    combine: bool = False  # whether the inputs are shots of one scene
    keep: Keep | None = None  # of those shots
    frames: slice | None = None  # of a video or a time series
    overwrite: bool = False
    skip_existing: bool = False
    refine_psf: bool = False
    as_float: bool = False
    preview: bool = False
    axes: str | None = None
    hdu: str | None = None
    region: tuple[int, int, int, int] | None = None  # x, y, width, height
    mask: Path | None = None
    subject: Path | tuple[int, int, int, int] | None = None  # a mask, or a box like `region`
    noise: Path | None = None
    draws: int | None = None
    measure: Path | None = None  # a label image
    options: tuple[str, ...] = ()  # the words of the command that bear on the result, for the record
    _loaded: dict[object, tuple[PSF, ...]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_blind(self) -> bool:
        return is_estimated(self.psfs)

    @property
    def finds_psf(self) -> bool:
        return self.is_blind or self.refine_psf

    @property
    def side_files(self) -> list[Path]:
        """Files that are read besides the inputs."""
        names = (*self.psfs, self.mask, self.subject_mask, self.noise, self.measure)
        return [split_hdu(Path(name))[0] for name in names if name]

    @property
    def subject_mask(self) -> Path | None:
        return self.subject if isinstance(self.subject, Path) else None

    def check(self) -> None:
        """Refuse a call that would fail on every input."""
        load_solver(self.settings.method)
        if self.draws or self.measure:
            check_draws(self.settings)
        if not self.is_blind and not any(needs_voxel(spec) or is_matrix(spec) for spec in self.psfs):
            self._load_psfs(Setting())
        if self.subject and self.combine:
            raise UsageError("shots are combined whole, so give --subject or --combine, not both")
        if self.subject and self.settings.scale > 1:
            raise UsageError("around a subject the input's own pixels are kept, so give --subject or --scale, not both")
        if self.keep and not self.combine:
            raise UsageError("--keep chooses among shots, so it needs --combine")
        layers = {"mask": self.mask, "noise image": self.noise, "label image": self.measure}
        for name, path in (layers | {"subject's mask": self.subject_mask}).items():
            try:
                if path:
                    open_aid(path)
            except (ValueError, OSError) as error:
                raise UsageError(f"cannot read the {name} '{path}': {explain(error, path)}") from error

    def unused_options(self, paths: Sequence[Path]) -> Iterator[Notice]:
        """For those that were given, and can have no effect on these inputs."""
        yield from unused_settings(self.settings, self.refine_psf and self.is_blind)
        if self.settings.seed and not (self.draws or self.measure or abilities(self.settings.method).random):
            yield unused("--seed", f"{self.settings.method} draws no random numbers without --draws or --measure")
        named = self.output if not self.output_is_folder else None
        if self.extension and named and not is_same_format(named, Path(f"_{self.extension}")):
            yield unused(f"--format {self.extension[1:]}", f"it is for default names, and -o names '{named}'")
        if not any(path.is_dir() and not is_zarr(path) for path in paths):
            for name in ("--recursive",) * self.recursive + ("--stack",) * self.stack:
                yield unused(name, "no input is a folder of images")

    def psfs_for(self, picture: Picture) -> tuple[PSF, ...]:
        return self._load_psfs(Setting.of(picture))

    def _load_psfs(self, setting: Setting) -> tuple[PSF, ...]:
        """Only the last is remembered, since a microscope's is as large as its stack."""
        psfs = self._loaded.get(setting) or load_psfs(self.psfs, setting)
        self._loaded.clear()
        self._loaded[setting] = psfs
        return psfs


@dataclass(frozen=True)
class Job:
    """One input and its outputs."""

    input: Path
    outputs: dict[str, Path]  # "variance", "psf" and "preview" where they are wanted, and last "restored"
    values: int = 0  # how many it has
    bytes_needed: int = 0  # to restore it a tile at a time
    notices: tuple[Notice, ...] = ()
    float_output: Path | None = None  # the image's name, should it have to be floats; None if it can't be
    leftover: Identity | None = None  # the variance map of a run that never finished, which may be replaced
    shots: tuple[Path, ...] = ()  # to be combined; the first is `input`
    earlier: tuple[tuple[str, Path], ...] = ()  # the kinds and names of outputs that are there from another run

    def is_leftover(self, path: Path) -> bool:
        return self.leftover is not None and identity(path) == self.leftover


@dataclass(frozen=True)
class Outcome:
    input: Path
    status: str  # "ok", "skipped" or "failed"
    outputs: dict[str, Path] = field(default_factory=dict)
    summary: Summary | None = None
    psfs: tuple[tuple[str, ...], ...] = ()  # what to give --psf for those used: again for each series that differs
    found_psf: bool = False  # whether they were estimated
    seconds: float = 0.0
    error: str | None = None
    wrong_call: bool = False
    reason: str | None = None  # for skipping it
    trace: str | None = None

    @classmethod
    def failure(cls, path: Path, error: BaseException) -> Outcome:
        import traceback

        trace = "".join(traceback.format_exception(error))
        wrong_call = isinstance(error, UsageError)
        return cls(path, "failed", error=explain(error, path), wrong_call=wrong_call, trace=trace)
