import os
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from shunter.errors import InvalidInput
from shunter.worker import gpus
from shunter.worker.machine import Memory, cores, usable_cpus
from tests.worker.fake_dispatcher import FakeDispatcher, result

MIB = 1024**2
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/app",
    "sys/fs/cgroup/pod/app/memory.max": "max",
    "sys/fs/cgroup/pod/memory.max": 256 * MIB,
    "sys/fs/cgroup/pod/memory.current": 200 * MIB,
    "sys/fs/cgroup/pod/memory.stat": f"inactive_file {30 * MIB}\nslab_reclaimable {20 * MIB}",
}
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/not-mounted-inside",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 256 * MIB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 200 * MIB,
    "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {50 * MIB}",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    memory = Memory(tmp_path)
    assert (memory.total, memory.available()) == (256 * MIB, 106 * MIB)


def test_outside_a_container_the_machine_counts(tmp_path):
    assert Memory(tmp_path).total == psutil.virtual_memory().total


THREE = ["GPU-a1f0", "GPU-a2f0", "GPU-b3f0"]


@pytest.fixture
def find_gpus(monkeypatch):
    def find(installed, visible, count):
        monkeypatch.setattr(gpus, "_installed", lambda: installed)
        monkeypatch.setattr(os, "environ", {})
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
        return gpus.find(count)

    return find


@pytest.mark.parametrize(
    ("installed", "visible", "count", "found"),
    [
        (THREE, None, None, [0, 1, 2]),
        (THREE, None, 2, [0, 1]),
        (THREE, "2, 0", None, [2, 0]),
        (THREE, "GPU-a1,2", 1, ["GPU-a1"]),
        (THREE, "", None, []),
        (THREE, "0,0", None, [0]),
        (THREE, "0,GPU-a1f0,1", None, [0, 1]),
        (THREE, "0,-1,1", None, [0]),
        (THREE, "1,7,2", None, [1]),
        (THREE, "2,GPU-a,0", None, [2]),
        (THREE, "NoDevFiles", None, []),
        ([], "0,1", None, []),
        (None, "0,1,2,3", None, []),
        (None, None, None, []),
        (None, None, 2, [0, 1]),
        (None, "4,4,7,8", 2, [4, 7]),
    ],
)
def test_a_worker_takes_each_visible_device_once(find_gpus, installed, visible, count, found):
    assert find_gpus(installed, visible, count) == found


@pytest.mark.parametrize(
    ("installed", "visible"), [(THREE[:1], None), (THREE, "0,0"), (None, "0,-1,1"), ([], "0,1")]
)
def test_a_worker_is_not_given_more_devices_than_there_are(find_gpus, installed, visible):
    with pytest.raises(InvalidInput, match="gpu=2 is more than the"):
        find_gpus(installed, visible, 2)


@pytest.mark.parametrize("visible", [None, "0,1"])
def test_the_jobs_of_a_worker_with_no_gpus_see_none(undispatched, visible, tmp_path):
    (tmp_path / "go").touch()
    with FakeDispatcher(
        undispatched, "--resource=gpu=0", env={"CUDA_VISIBLE_DEVICES": visible}
    ) as dispatcher:
        assert result(dispatcher.run("hold", folder=str(tmp_path)))["visible"] == ""


def test_gpu_load_is_the_mean_of_the_workers_devices(monkeypatch):
    monkeypatch.setattr(gpus, "_installed", lambda: THREE)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", [90, 20, 40].__getitem__)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda n: SimpleNamespace(gpu=n))
    assert gpus.load([1, 2]) == 0.3
    assert gpus.load([]) is None


def test_a_worker_counts_on_no_more_cpus_than_it_may_run_on():
    assert 0 < usable_cpus() <= len(cores())
