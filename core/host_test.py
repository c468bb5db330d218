"""A process's share of a host, under imitations of the kernel's files and of the launchers."""

import os

import pytest

from feedline import core
from feedline.core import _host


@pytest.fixture
def host(tmp_path, monkeypatch):
    def set_up(files=None, *, own=64, parents=64, **variables):
        for name, text in ({"proc/meminfo": "MemAvailable: 1000 kB"} | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(_host, "_PROC", tmp_path / "proc")
        monkeypatch.setattr(_host, "_GROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {*range(parents if pid else own)})
        monkeypatch.setattr(os, "environ", variables)
        _host._cpu_quota.cache_clear()

    yield set_up
    _host._cpu_quota.cache_clear()


V2 = {"proc/self/cgroup": "0::/pod/box"}
V1 = {"proc/self/cgroup": "5:cpuset:/x\n4:cpu,cpuacct:/box\n3:memory:/box"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        (V2 | {"pod/box/cpu.max": "max 100000"}, 64),
        (V2 | {"pod/box/cpu.max": "250000 100000"}, 3),
        (V2 | {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "10000 100000"}, 1),
        (V2 | {"cpu.max": "800000 100000"}, 8),
        (V2 | {"cpu.max": "9900000 100000"}, 64),
        (V1 | {"cpu/box/cpu.cfs_quota_us": "-1", "cpu/box/cpu.cfs_period_us": "100000"}, 64),
        (V1 | {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
    ],
)
def test_a_containers_quota_limits_the_processors(host, files, expected):
    host(files)
    assert core.usable_cpus() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_WORLD_SIZE": "4", "own": 16, "parents": 16}, 4),
        ({"LOCAL_WORLD_SIZE": "8", "files": V2 | {"cpu.max": "1600000 100000"}}, 2),
        ({"LOCAL_WORLD_SIZE": "8", "own": 2, "parents": 2}, 1),
        ({"LOCAL_WORLD_SIZE": "8", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "own": 16}, 16),
        ({"SLURM_NTASKS_PER_NODE": "4"}, 64),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "own": 4}, 4),
    ],
)
def test_the_ranks_on_a_host_share_its_processors(host, options, expected):
    host(**options)
    assert core.usable_cpus() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (V2 | {"pod/box/memory.max": "max"}, 1_024_000),
        (V2 | {"pod/memory.max": "5000", "pod/memory.stat": "anon 1000\nfile 3000"}, 4000),
        (V1 | {"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 1"}, 899),
        ({"proc/meminfo": ""}, 0),
    ],
)
def test_a_containers_limit_bounds_the_free_memory(host, files, expected):
    host(files)
    assert core.free_memory() == expected


def test_the_free_memory_is_a_part_of_this_machines():
    assert 0 < core.free_memory() < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
