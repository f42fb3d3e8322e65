"""A process's share of the host, in a stand-in for /proc and /sys."""

import os
import sys

import pytest

from chainer_deconv.devices.cpu import cgroups, cores


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Of 16 cores. Process 1 is the launcher, and 2 a script that it has bound like this one."""

    def describe(own=16, parent=1, files=(), uses_mpi=True, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        rank = "\0".join(f"{name}={value}" for name, value in variables.items())
        files = {
            "proc/1/environ": "",
            "proc/2/environ": rank,
            "proc/2/stat": "2 (a) b) S 1",
            **dict(files),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(os, "getppid", lambda: parent)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16 if pid == 1 else own))
        monkeypatch.delitem(sys.modules, "mpi4py.MPI", raising=False)
        if uses_mpi:
            monkeypatch.setitem(sys.modules, "mpi4py.MPI", sys)
        return cores.allowed_cores()

    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    for module, name in (cores, "_local_ranks"), (cores, "_launcher"), (cgroups, "cpu_quota"):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    return describe


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, 16),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4),  # not bound
        ({"MPI_LOCALNRANKS": "4", "own": 4}, 4),  # bound to its share
        ({"MPI_LOCALNRANKS": "4", "own": 4, "parent": 2}, 4),  # and started by a script
        ({"MPI_LOCALNRANKS": "4", "own": 8}, 4),  # bound to a socket
        ({"MPI_LOCALNRANKS": "40"}, 1),
        ({"MPI_LOCALNRANKS": "none"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "uses_mpi": False}, 16),
    ],
)
def test_share_of_a_rank(host, facts, expected):
    assert host(**facts) == expected


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/a", {"b/cpu.max": "100000 100000"}, 16),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "50000"},
            4,
        ),
        (
            "4:cpuacct,cpu:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "3", "cpu,cpuacct/cpu.cfs_period_us": "1"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_quota_of_a_cgroup(host, groups, limits, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    assert host(files={"proc/self/cgroup": groups, **files}) == expected


def test_ranks_share_a_quota(host):
    files = {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "400000 100000"}
    assert host(files=files, MPI_LOCALNRANKS="2") == 2


@pytest.mark.parametrize(
    ("groups", "name"), [("0::/", "memory.max"), ("5:memory:/", "memory/memory.limit_in_bytes")]
)
def test_memory_of_a_cgroup(host, groups, name):
    host(files={"proc/self/cgroup": groups, f"sys/fs/cgroup/{name}": "4096"})
    assert cgroups.memory_limit() == 4096
