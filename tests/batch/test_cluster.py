"""A real scheduler and worker processes, on loopback."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from restoring import QUICK, in_scratch, listing, rows, run, save, scene, small_tiles  # noqa: F401

from vbdeblur.errors import DeblurError

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("in_scratch")
PSF = ("--psf", "gauss:1", *QUICK)


@pytest.mark.usefixtures("small_tiles")
def test_a_cluster_gives_the_local_pixels_even_if_a_worker_is_killed(tmp_path):
    marker = str(tmp_path / "killed")

    class DieOnce(distributed.WorkerPlugin):
        """Kills the first worker that starts a third task, with that task and earlier results on it."""

        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == 3 and not os.path.exists(marker):
                os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                os.kill(os.getpid(), signal.SIGKILL)

    save("in/tiled.png", scene(70, 400)), save("in/small.png", scene(24, 32, 3)), save("in/other.png")
    run("in", *PSF, "--jobs", 1, "-o", "local/")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path / "dask")}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with distributed.Client(cluster) as client:
            client.register_plugin(DieOnce())
        done = rows("in", *PSF, "--scheduler", cluster.scheduler_address, "-o", "cluster/")
    assert [row["status"] for row in done] == ["ok"] * 3 and os.path.exists(marker)
    assert listing("cluster") == listing("local")
    assert all(Path("cluster", name).read_bytes() == Path("local", name).read_bytes() for name in listing("local"))


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("vbdeblur.batch.cluster.CONNECT_SECONDS", 0.2)
    save("in.png")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert address in run("in.png", *PSF, "--scheduler", address, status=1).stderr
    assert listing() == ["in.png"]


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "vbdeblur.batch.cluster", raising=False)
    save("in.png")
    assert "vbdeblur[cluster]" in run("in.png", *PSF, "--scheduler", "unused", status=2).stderr


def test_work_stops_when_the_last_worker_has_gone():
    from vbdeblur.batch.cluster import Cluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with (
        distributed.LocalCluster(n_workers=0, **options) as cluster,
        distributed.Client(cluster) as client,
        pytest.raises(DeblurError, match="last worker"),
    ):
        list(Cluster(client, 1, patience=0.1).run([int], 1, 1))
