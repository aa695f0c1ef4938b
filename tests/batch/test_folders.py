import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from restoring import QUICK, in_scratch, listing, rows, run, save, scene  # noqa: F401

from vbdeblur.batch.outputs import plan_jobs
from vbdeblur.batch.request import Request

pytestmark = pytest.mark.usefixtures("in_scratch")
PSF = ("--psf", "gauss:1", *QUICK)
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and resource limits")


def planned(*names, **options):
    return plan_jobs([Path(name) for name in names], Request(**({"psfs": ("gauss:1",)} | options)))


def test_a_scan_takes_images_and_passes_over_the_rest():
    for name in ("a.png", "B.PNG", "a.restored.png", "a.preview.png", "a.psf.tif", "._a.png", "mask.png", "sub/c.png"):
        save(f"in/{name}")
    Path("in/notes.txt").touch()
    options = {"overwrite": True, "mask": Path("in/mask.png")}
    assert [job.input.name for job in planned("in", "in/a.png", **options)] == ["a.png", "B.PNG"]
    skipped, job = planned("in/a.png", "in/a.restored.png", **options)
    assert job.input.name == "a.png" and skipped.status == "skipped" and "name it alone" in skipped.reason
    assert [job.input.name for job in planned("in/a.restored.png")] == ["a.restored.png"]
    mirrored = planned("in", recursive=True, output=Path("out"), **options)[-1]
    assert mirrored.outputs["restored"] == Path("out/sub/c.restored.png")


def test_a_scan_counts_as_people_do():
    names = ["day2/9.png", "day2/10.png", "Day10/img_2b.png", "Day10/IMG_11a.png"]
    for name in names:
        save(f"in/{name}")
    assert [job.input for job in planned("in", recursive=True)] == [Path("in", name) for name in names]


def test_inputs_never_share_an_output():
    for name in ("x/a.png", "x/a.bmp", "x/A.jpg", "x/a.png.png", "y/a.png", "z/y/a.png", "x/b.png"):
        save(name)
    jobs = planned("x", "y", "z/y", output=Path("out"))
    assert len({str(path).lower() for job in jobs for path in job.outputs.values()}) == 14
    assert Path("out/b.restored.png") in [job.outputs["restored"] for job in jobs]


def test_a_raw_file_is_named_and_leaves_its_jpeg_the_usual_name():
    save("in/a.JPG")
    Path("in/a.CR2").write_bytes(b"II*\0")
    raw, jpeg = rows("in", *PSF, status=1)
    assert "RAW" in raw["error"] and Path(jpeg["restored"]).name == "a.restored.png"


def test_an_empty_folder_suggests_recursive():
    save("in/sub/a.png")
    assert "--recursive" in run("in", *PSF, status=1).stderr


def test_bad_files_are_named_and_the_rest_are_done():
    save("in/a.png"), save("in/cut.jpg"), save("in/z.png")
    os.truncate("in/cut.jpg", 400)
    Path("in/photo.HEIC").write_bytes(b"any")
    summary = run("in", *PSF, "--jobs", 1, status=1).stderr.partition("2 restored, 2 failed")[2]
    assert "cut.jpg" in summary and "photo.HEIC" in summary
    assert [name for name in listing("in") if "restored" in name] == ["a.restored.png", "z.restored.png"]


def start(*words, before="", **options):
    """The command in a process of its own, after the statements `before`."""
    code = (
        f"import os, signal, time\nfrom vbdeblur.batch import one_file\n{before}\nfrom vbdeblur.cli import main\nmain()"
    )
    call = [sys.executable, "-c", code, "restore", *PSF, *words]
    return subprocess.Popen(call, **({"stderr": subprocess.PIPE, "text": True} | options))


def instead_of_restoring(size, statement):
    """Statements that make any image of this width run `statement`, once its drafts are open."""
    return (
        "real = one_file.restore_image\n"
        "def restore_image(image, *args, **options):\n"
        f"    if image.shape[1] == {size}: {statement}\n"
        "    return real(image, *args, **options)\n"
        "one_file.restore_image = restore_image"
    )


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


@posix
def test_processes_give_the_same_pixels_and_one_that_dies_costs_only_its_file():
    for index in range(5):
        save(f"in/{index}.png", scene(24, 30 + index))
    dying = instead_of_restoring(31, "os.kill(os.getpid(), signal.SIGKILL)")
    command = start("in", "--jobs", "2", "-o", "two/", before=dying)
    assert "1.png: the process restoring it died" in command.communicate()[1] and command.returncode == 1
    run("in", *PSF, "--jobs", 1, "-o", "one/")
    assert listing("two") == [name for name in listing("one") if not name.startswith("1.")]
    assert all(Path("one", name).read_bytes() == Path("two", name).read_bytes() for name in listing("two"))


@posix
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_partial_output_and_can_be_finished(number, status):
    save("in/a.png", scene(24, 30)), save("in/b.png", scene(24, 31))
    stuck = instead_of_restoring(31, "open('stuck', 'w'); time.sleep(600)")
    command = start("in", "--jobs", "2", before=f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{stuck}")
    wait_until(lambda: Path("stuck").exists() and Path("in/a.restored.png").exists())
    workers = psutil.Process(command.pid).children()
    command.send_signal(number)
    assert "Traceback" not in command.communicate(timeout=60)[1] and command.returncode == status
    assert len(workers) == 2
    wait_until(lambda: all(map(has_ended, workers)))
    visible = [name for name in listing("in") if number == signal.SIGINT or not name.startswith(".")]
    assert visible == ["a.png", "a.restored.png", "a.variance.tif", "b.png"]
    assert [row["status"] for row in rows("in", *PSF, "--skip-existing")] == ["skipped", "ok"]
    assert len(listing("in")) == 6


@posix
def test_a_full_disk_keeps_the_old_outputs_and_leaves_nothing_new():
    save("in.png", scene(64, 64))
    Path("in.restored.png").write_text("old")
    command = start("in.png", "--overwrite", before="import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000))")
    assert "cannot write 'in.variance.tif'" in command.communicate()[1] and command.returncode == 1
    assert listing() == ["in.png", "in.restored.png"] and Path("in.restored.png").read_text() == "old"


@posix
def test_a_terminal_gets_a_progress_bar():
    tifffile.imwrite("in.tif", scene(2, 24, 24, dtype=np.float32))
    screen, terminal = os.openpty()
    assert start("in.tif", stderr=terminal).wait() == 0
    shown = os.read(screen, 2**16).decode()
    os.close(screen), os.close(terminal)
    assert "50%" in shown and "100%" in shown and "in.restored.tif" in shown


@posix
@pytest.mark.parametrize("stage", ["heif.read", "heif._widened"])
def test_a_decoder_that_crashes_costs_only_its_file(stage):
    save("in/a.avif", speed=10), save("in/b.png")
    crash = f"from vbdeblur.files import heif\n{stage} = lambda *given: os.kill(os.getpid(), signal.SIGKILL)"
    command = start("in", "--jobs", "1", before=crash)
    said = command.communicate()[1]
    assert "the file is damaged" in said and "1 restored, 1 failed" in said
    assert listing("in") == ["a.avif", "b.png", "b.restored.png", "b.variance.tif"]
