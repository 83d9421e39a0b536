"""docker/, as far as it can be tried without an engine."""

import json
import re
import subprocess
import tomllib

import pytest

from tests.deployment import composed as compose_files
from tests.deployment.composed import make_env, variables
from tests.harness import eventually
from tests.harness.needs import program
from tests.harness.process import PROJECT


@pytest.fixture
def folder(tmp_path):
    assert make_env(tmp_path / "docker", "https://jobs.example.test").returncode == 0
    return tmp_path / "docker"


def test_secrets_are_new_private_and_never_overwritten(folder, tmp_path):
    first = variables(folder)
    make_env(tmp_path / "other", "https://jobs.example.test")
    values = [*first.values(), *variables(tmp_path / "other").values()]
    assert len(set(values)) == len(values) - 1  # the address
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    assert make_env(folder, "https://jobs.example.test").returncode == 1
    assert variables(folder) == first


def test_no_secret_has_a_default():
    uses = re.findall(r"\$\{\w*(?:PASSWORD|KEY)(..)", (PROJECT / "docker/compose.yaml").read_text())
    assert set(uses) == {":?"}


def test_workers_reach_only_the_broker_and_the_site(folder):
    compose = compose_files.read("compose.yaml", variables(folder))
    workers = {name: each for name, each in compose["services"].items() if "worker" in name}
    assert [each["networks"] for each in workers.values()] == [["workers"]] * 2
    assert compose["networks"]["workers"] == {"internal": True}
    there = {name for name, each in compose["services"].items() if "workers" in each["networks"]}
    assert there - workers.keys() == {"rabbitmq", "web"}
    for each in workers.values():
        assert each["environment"].keys() == {"SHUNTER_URL", "SHUNTER_BROKER_URL"}


def test_the_image_is_built_from_every_package():
    build = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    roots = {f"!{package.partition('/')[0]}" for package in build["targets"]["wheel"]["packages"]}
    assert roots <= set((PROJECT / ".dockerignore").read_text().split())


def test_a_build_never_takes_the_name_of_the_users_image(folder):
    compose = compose_files.read("compose.yaml", variables(folder) | {"SHUNTER_IMAGE": "mine"})
    built = [each["image"] for each in compose["services"].values() if "build" in each]
    assert (built, compose["services"]["migrate"]["image"]) == (["shunter:local"], "mine")


@pytest.mark.slow
def test_a_changed_group_password_recreates_the_broker(folder):
    def config_hash(**env):
        command = [program("docker-compose"), "config", "--hash", "rabbitmq"]
        return subprocess.check_output(command, cwd=folder, env={"HOME": folder, **env})

    assert config_hash() == config_hash() != config_hash(GROUP_PARTNER_PASSWORD="changed")


@pytest.mark.slow
def test_compose_accepts_the_files_only_with_their_secrets(folder):
    files = ["--file", "compose.yaml", "--file", "compose.remote.yaml"]
    command = [program("docker-compose"), *files, "config", "--format", "json"]
    options = {"cwd": folder, "env": {"HOME": folder}, "capture_output": True, "text": True}
    accepted = subprocess.run(command, **options)
    assert (accepted.returncode, accepted.stderr) == (0, "")
    ours = compose_files.read("compose.yaml", variables(folder))["configs"]["logins"]["content"]
    assert json.loads(accepted.stdout)["configs"]["logins"]["content"].replace("$$", "$") == ours
    (folder / ".env").unlink()
    assert "run docker/make-env" in subprocess.run(command, **options).stderr


@pytest.mark.slow
@pytest.mark.parametrize("service", ["web", "dispatcher", "flower", "worker-partner"])
def test_each_health_check_passes(composed, service):
    assert composed.is_healthy(service)


@pytest.mark.slow
@pytest.mark.parametrize("group", ["default", "partner"])
def test_each_group_runs_a_job_with_files_and_shows_in_flower(composed, group):
    file = composed.request("POST", "/api/v1/files?name=a.txt", body=b"quiet").json()
    job = composed.submit("deployed.shout", {"text": file}, group=group)
    result = eventually(lambda: composed.job(job, "succeeded"), 60)["result"]
    assert composed.request("GET", f"/api/v1/files/{result['file']['$file']}").data == b"QUIET"
    eventually(lambda: f"job {job}: succeeded" in composed.flower_page("api/tasks").data.decode())
    eventually(lambda: len(composed.flower_page("api/workers?refresh=1").json()) == 2)


@pytest.mark.slow
def test_workers_may_use_the_sites_inner_name_for_files_only(composed):
    inside = {"Host": "web:8000", "X-Forwarded-Proto": "http"}
    assert (
        composed.request("POST", "/api/v1/attempts/1/files?name=a&signature=x", inside).status
        == 403
    )
    assert composed.request("GET", "/api/v1/jobs", inside).status == 301
    assert composed.request("GET", "/api/v1/jobs", {"Host": "other"}).status == 400
