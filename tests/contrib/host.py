"""A copy of the project beside this file, which Shunter can be added to by the manual."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.docs.manual import blocks
from tests.harness.process import Running, clean_environment

FILE = re.compile(r"# ([\w/]+\.py)\n")


def scripts(page):
    return [block for block in blocks(page, "python") if not FILE.match(block)]


class Host:
    def __init__(self, folder, **env):
        self.folder = shutil.copytree(Path(__file__).with_name("project"), folder)
        self.env = clean_environment() | {"PYTHONPATH": "", "SHUNTER_HOME": folder / "home", **env}
        self.processes = []

    def edit_as(self, page):
        """A block that starts with a file's name is added to that file, or patches it."""
        for block in blocks(page, "python"):
            if named := FILE.match(block):
                self.append(named[1], block)
        for block in blocks(page, "diff"):
            name, old, new = block.splitlines()
            file = self.folder / name.removeprefix("# ")
            assert old[1:] in file.read_text()
            file.write_text(file.read_text().replace(old[1:], new[1:]))

    def append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(f"\n{text}\n")

    def run(self, command, **env):
        return subprocess.run(
            self._words(command),
            cwd=self.folder,
            env=self._environment(env),
            capture_output=True,
            text=True,
            timeout=120,
        )

    def start(self, command, **env):
        log_file = self.folder / f"{len(self.processes)}.log"
        words, env = self._words(command), self._environment(env)
        self.processes.append(Running(words, env=env, log_file=log_file, cwd=self.folder))
        return self.processes[-1]

    def django(self, code):
        """Run Python in the project, and return the JSON that it printed last, if any."""
        finished = self.run(f"python manage.py shell --no-imports -c {shlex.quote(code)}")
        assert finished.returncode == 0, finished.stderr + self.logs()
        return json.loads(finished.stdout.splitlines()[-1]) if finished.stdout else None

    def logs(self):
        return "".join(f"\n--- {each.log_file}\n{each.log[-3000:]}" for each in self.processes)

    def close(self):
        for process in self.processes:
            process.kill()

    def _words(self, command):
        python, *arguments = shlex.split(command)
        assert python == "python"
        return [sys.executable, *arguments]

    def _environment(self, changes):
        return {name: str(value) for name, value in (self.env | changes).items()}
