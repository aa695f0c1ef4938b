"""The limits that a container or a cluster's scheduler puts on this process.

A limit may be on the process's control group or on any above it. loky reads only the top one.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

ROOT = Path("/")


def cores_allowed(root: Path = ROOT, variables: Mapping[str, str] = os.environ) -> float:
    """Infinite if there is no limit."""
    limits = [_number(variables.get("SLURM_CPUS_PER_TASK") or variables.get("SLURM_CPUS_ON_NODE", ""))]
    for group in _groups(root, "cpu"):
        quota, _, period = (_text(group / "cpu.max") or _text(group / "cpu.cfs_quota_us")).partition(" ")
        if (microseconds := _number(quota)) < math.inf:
            limits.append(microseconds / _number(period or _text(group / "cpu.cfs_period_us")))
    return min(limits)


def memory_left(root: Path = ROOT, variables: Mapping[str, str] = os.environ) -> float:
    """Bytes. Cached files don't count as used, since the kernel gives them up."""
    each_core = _number(variables.get("SLURM_MEM_PER_CPU", "")) * _number(variables.get("SLURM_CPUS_ON_NODE", ""))
    limits = [2**20 * min(_number(variables.get("SLURM_MEM_PER_NODE", "")), each_core)]
    for group in _groups(root, "memory"):
        limit = min(_number(_text(group / name)) for name in ("memory.max", "memory.high", "memory.limit_in_bytes"))
        used = re.search(r"^(?:anon|total_rss) (\d+)", _text(group / "memory.stat"), re.MULTILINE)
        limits.append(limit - int(used[1] if used else 0))
    return min(limits)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Our group's folder and those above it, in versions 1 and 2. A container may see only the top of them."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / (controllers and controller) / part for part in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _number(text: str) -> float:
    """No limit is written as "max", -1, 0 or nothing."""
    return int(text) if text.isdecimal() and int(text) else math.inf
