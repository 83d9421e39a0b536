import json

from tests.adoption.host import Host


def test_doctor_examines_a_host_projects_own_database(servers, tmp_path):
    env = {"DATABASE_URL": servers.new_database(), "BROKER_URL": "", "RESULT_BACKEND": ""}
    host = Host(tmp_path / "project", **env)
    host.edit_as("django.md")
    finished = host.run("python manage.py shunter doctor --only settings --only postgres --json")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    settings, postgres = json.loads(finished.stdout)
    assert "no broker" in settings["message"]
    assert (postgres["check"], postgres["status"]) == ("postgres", "ok")
