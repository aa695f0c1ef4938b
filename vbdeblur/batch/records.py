"""What an output says about how it was made. File names go without their folders, which sharing would give away."""

from __future__ import annotations

import math
import os
import shlex

from vbdeblur import __version__
from vbdeblur.batch.request import Job, Request
from vbdeblur.batch.series import Series
from vbdeblur.files.picture import Record
from vbdeblur.pipeline.run import Summary


def record_of(series: Series, typed: tuple[str, ...], job: Job, request: Request) -> Record:
    """What is known before the work. `typed` stands for the PSFs that have no spec."""
    number, count = series.picture.series
    return {
        "source": os.path.basename(os.path.abspath(job.input)),
        **({"shots": [path.name for path in job.shots]} if len(job.shots) > 1 else {}),
        **({"series": number} if count > 1 else {}),
        "options": shlex.join(os.path.basename(os.path.normpath(word)) for word in request.options),
        "psf": " ".join(map(os.path.basename, series.psf_names(typed))),
        "seed": series.settings.seed,
        "version": __version__,
    }


def findings_of(summary: Summary) -> Record:
    """What is added to the record afterwards."""
    noise = {"noise": float(f"{summary.noise:.6g}")} if math.isfinite(summary.noise) else {}
    return {"method": summary.method} | ({"network": "trained"} if summary.network else {}) | noise
