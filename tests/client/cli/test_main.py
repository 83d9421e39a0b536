import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.cli import main
from shunter_site.local.ports import free_port


def test_a_mistyped_command_gets_the_nearest_one(shunter):
    assert "Did you mean 'show'" in shunter("shwo", status=2).stderr


def test_an_unreachable_site_gets_one_line(shunter):
    url = f"http://127.0.0.1:{free_port()}"
    [line] = shunter("submit", "everyday.add", "a=1", url=url, status=2).output.splitlines()
    assert f"Cannot reach Shunter at {url}" in line


def test_show_starts_without_heavy_imports():
    code = (
        "import sys; from shunter.cli import main\n"
        "main(['show', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shunter.client.http" in loaded
    assert not {"celery", "django", "jsonschema_rs", "pydantic", "rich"} & set(loaded)


def test_help_lists_every_command_with_a_summary():
    helped = subprocess.run(
        [sys.executable, "-m", "shunter", "--help"], capture_output=True, text=True, check=True
    )
    lines = helped.stdout.partition("Run:\n")[2]
    summarised = set(re.findall(r"^  (\w+) +\w", lines, re.MULTILINE))
    assert summarised == set(main.list_commands(None))
    assert summarised >= {"demo", "doctor", "download", "export", "report", "up", "upload"}


def test_text_that_the_terminal_cannot_show_is_printed_as_escapes(everyday, shunter):
    key = "日本 \N{ROCKET}"
    id = shunter("submit", "everyday.add", "a=1", "--limit-key", key, "--concurrency=1").stdout
    latin = {"env": {"PYTHONIOENCODING": "latin-1"}, "encoding": "latin-1"}
    assert r"\u65e5\u672c" in everyday.cli("show", id.strip(), **latin).stdout
    printed = everyday.cli("show", id.strip(), "--json", **latin).stdout
    assert json.loads(printed)["options"]["limit_key"] == key


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_gets_one_line(everyday):
    with Path("/dev/full").open("w") as full:
        done = everyday.cli("types", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    [line] = done.stderr.splitlines()
    assert "No space left" in line
    assert done.returncode == 2


def test_on_windows_the_client_works_and_the_servers_name_wsl(installation):
    def on_windows(*words):
        code = (
            "import asyncio, sys, click, urllib3\n"
            "sys.modules.update(dict.fromkeys(['fcntl', 'grp', 'pwd', 'resource', 'termios']))\n"
            "from shunter import cli\n"
            "class Windows:\n"
            "    platform = 'win32'\n"
            "    def __getattr__(self, name): return getattr(sys, name)\n"
            "cli.sys = Windows(); cli.main()"
        )
        return installation.python("-c", code, *words, env={"SHUNTER_TOKEN": installation.token})

    assert "run it in WSL" in on_windows("up", "--port", "1").stderr
    for words in (["--help"], ["workers"]):  # The help imports every command.
        finished = on_windows(*words)
        assert finished.returncode == 0, finished.stderr
