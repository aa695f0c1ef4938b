import math

import pytest

from vbdeblur.core.quotas import cores_allowed, memory_left

NESTED = {"job/cpu.max": "250000 100000", "job/memory.max": "900", "job/memory.stat": "file 500\nanon 100"}
NESTED |= {"job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}
OLD = {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "800"}


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/job/step", NESTED, (2.5, 800)),
        ("4:memory:/docker/unseen\n2:cpu,cpuacct:/docker/unseen", OLD, (2.5, 800)),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"}, (math.inf, math.inf)),
        ("", {}, (math.inf, math.inf)),
    ],
)
def test_a_limit_on_any_group_above_ours_is_found(groups, files, limits, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n" * bool(text))
    assert (cores_allowed(tmp_path, {}), memory_left(tmp_path, {})) == limits


def test_slurms_share_holds_where_it_is_not_enforced(tmp_path):
    job = {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "1024"}
    assert (cores_allowed(tmp_path, job), memory_left(tmp_path, job)) == (4, 2**32)
