"""The running installation that the cases share."""

import itertools
from functools import cached_property

import click

from benchmarks.contenders.polling import wait_until
from benchmarks.interfaces import job_types
from benchmarks.visitor import Visitor
from benchmarks.work import numbered

_HOST_TASKS = "benchmarks.interfaces.host_tasks"


def _output(finished):
    if finished.returncode:
        raise click.ClickException(finished.stderr)
    return finished.stdout


class Bench:
    def __init__(self, site, slots):
        self.site = site
        self._slots = slots
        self._finished = {}
        self._file_numbers = itertools.count()
        site.dispatcher()
        site.web()
        site.worker(job_types.__name__, slots=slots)
        self.visitor = Visitor(site, "visitor", staff=True)

    def cli(self, *arguments):
        return _output(self.site.cli(*arguments, timeout=None))

    def file(self, suffix, lines=()):
        path = self.site.home / f"{next(self._file_numbers)}.{suffix}"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def finished(self, count):
        """A batch that has succeeded, for cases that only read."""
        if count not in self._finished:
            self._finished[count] = job_types.item.submit_many(numbered(count))
            assert self._finished[count].wait(600)["succeeded"] == count
        return self._finished[count]

    def waiting(self, count):
        """A batch in the dispatcher's backlog, for a group that has no worker."""
        batch = job_types.item.options(group="absent").submit_many(numbered(count))
        self.settle()
        return batch

    def settle(self):
        """Until the dispatcher has read every change, so that no case pays for another."""
        wait_until(self.site, "NOT EXISTS (SELECT FROM shunter_change)")

    def drain(self):
        wait_until(
            self.site,
            "NOT EXISTS (SELECT FROM shunter_job WHERE state IN ('new', 'queued', 'running'))",
        )

    def in_host_project(self, name, count):
        """The seconds that those calls take there, without the start of the process."""
        code = f"import django; django.setup(); import {_HOST_TASKS} as tasks\n"
        code += f"tasks.time_calls({name!r}, {count})"
        return float(_output(self.site.python("-c", code, env=self._host, timeout=None)))

    @cached_property
    def _host(self):
        env = self.site.env | {"DJANGO_SETTINGS_MODULE": "benchmarks.interfaces.host_settings"}
        self.site.worker(_HOST_TASKS, slots=self._slots, env=env)
        return env
