"""The manual names all that the code has, and nothing that it lacks."""

import re

import click
import pytest

from benchmarks.__main__ import main as bench
from shunter import limits
from shunter.cli import main
from shunter.parsing.units import format_bytes
from shunter.protocol.options import OPTION_NAMES
from shunter_jobs.web.api import api
from tests.docs.manual import PAGES, PROJECT, fenced, prose_of, rows, spans, text_of

CONTEXT = click.Context(main)
COMMANDS = {name: main.get_command(CONTEXT, name) for name in main.list_commands(CONTEXT)}
SETTING = re.compile(r"\bSHUNTER_[A-Z_]+")
# One of Shunter's processes sets each for another.
INTERNAL_VARIABLES = {"SHUNTER_FLOWER_PREFIX", "SHUNTER_MODULES"}


def options_of(command):
    return [each for each in COMMANDS[command].params if isinstance(each, click.Option)]


def code_lines(page):
    lines = [line for _, text in fenced(page) for line in text.splitlines()]
    return lines + [" ".join(span.split()) for span in spans(prose_of(page))]


def test_every_command_is_listed_with_exactly_its_flags():
    steering = rows("cli.md", "Change, cancel and retry")
    job_options = [name.replace("resources", "resource") for name in OPTION_NAMES]
    shorthands = {
        "FILTERS": [span.split()[0] for first, _ in steering for span in spans(first)],
        "OPTIONS": [f"--{name.replace('_', '-')}" for name in job_options],
    }
    listed = {
        usage.split()[0]: {
            flag for word in " ".join(spans(flags)).split() for flag in shorthands.get(word, [word])
        }
        for usages, flags, _ in rows("cli.md", "Every command")
        for usage in spans(usages)
    }
    assert listed == {
        name: {max(option.opts, key=len) for option in options_of(name)} for name in COMMANDS
    }


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_on_a_page_exist(page):
    call = re.compile(r"(?:^ *|\$\(|manage\.py )(?:shunter|\./run) ([a-z]+)([^#|>]*)")
    unknown = []
    for line in code_lines(page):
        for name, rest in call.findall(line):
            if name in ("test", "lint", "bench", "manage"):  # They pass their arguments on.
                continue
            known = {"--help"}.union(
                *(each.opts + each.secondary_opts for each in options_of(name))
            )
            unknown += [(name, flag) for flag in {*re.findall(r"--[a-z-]+", rest)} - known]
    assert unknown == []


def test_the_benchmarks_that_are_named_exist():
    named = {
        name for page in PAGES for name in re.findall(r"\./run bench ([a-z_]+)", text_of(page))
    }
    assert named
    assert named <= set(bench.list_commands(click.Context(bench)))


def test_exactly_the_settings_that_the_code_reads_are_listed():
    sources = [file for root in ("jobs", "platform") for file in (PROJECT / root).rglob("*.py")]
    read = {name for file in sources for name in SETTING.findall(file.read_text("utf-8"))}
    listed = {name for row in rows("settings.md") for name in spans(row[0])}
    assert listed == read - INTERNAL_VARIABLES


@pytest.mark.parametrize("page", PAGES)
def test_the_settings_on_a_page_exist(page):
    compose = (PROJECT / "docker" / "compose.yaml").read_text("utf-8")
    known = SETTING.findall(text_of("settings.md") + compose)
    assert set(SETTING.findall(text_of(page))) <= set(known)


def test_every_option_is_listed():
    listed = {name for row in rows("jobs.md", "Options") for name in spans(row[0])}
    assert set(OPTION_NAMES) <= listed


def test_exactly_the_fields_of_a_job_are_listed():
    job = api.get_openapi_schema(path_prefix="/")["components"]["schemas"]["JobRecord"]
    listed = {name for row in rows("api.md", "A job") for name in spans(row[0])}
    assert listed == set(job["properties"])


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("A job's arguments", format_bytes(limits.ARGUMENTS_BYTES)),
        ("its result", format_bytes(limits.RESULT_BYTES)),
        ("A job's arguments", f"{limits.NESTING_DEPTH} deep"),
        ("A batch", f"{limits.BATCH_JOBS:,} jobs"),
        ("one attempt submits", format_bytes(limits.CHILDREN_BYTES)),
        ("one attempt submits", f"{limits.CHILDREN:,} jobs, {limits.CHILD_BATCHES:,} batches"),
        ("one attempt submits", f"{limits.CHILD_DEPENDENCIES:,} dependencies"),
        ("Dependencies", f"{limits.DEPENDENCIES:,}"),
        ("Parents' results", format_bytes(limits.PARENT_RESULTS_BYTES)),
        ("A checkpoint", format_bytes(limits.RESULT_BYTES)),
        ("One durable job", f"{limits.STEPS:,} steps"),
        ("One durable job", format_bytes(limits.STEPS_BYTES)),
        ("One durable job", f"{limits.CHILDREN:,} children"),
        ("durable job's read", format_bytes(limits.PARENT_RESULTS_BYTES)),
        ("Events", f"{limits.EVENTS:,}"),
        ("log", format_bytes(limits.LOG_BYTES)),
        ("An error", f"{limits.ERROR_LENGTH:,} and {limits.TRACEBACK_LENGTH:,}"),
        ("A name", f"{limits.NAME_LENGTH} characters"),
    ],
)
def test_a_limit_is_stated_as_it_is(what, limit):
    [stated] = [value for name, value in rows("guarantees.md", "Limits") if what in name]
    assert f" {limit}" in stated
