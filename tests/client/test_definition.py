import asyncio
import functools
import gc
import json
import pickle
import socket
import subprocess
import sys

import pytest

import shunter
from shunter import InvalidInput, job, testing
from shunter.protocol.spec import Options, Ref
from shunter.protocol.wire import Work
from shunter.sdk import context
from shunter.sdk.loading import load_modules
from tests.workloads.everyday import add

JOB = "from shunter import job\n@job({})\ndef {}(): pass\n"


@pytest.fixture
def children():
    """What is submitted while the test stands in for a running job."""
    running = context.Running(Work(1, 1, b"{}"))
    before = context.switch(running)
    yield running.children
    context.switch(before)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    written = []

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        written.extend(sources)

    yield write
    for name in written:
        sys.modules.pop(name, None)


def test_a_job_is_still_a_function():
    @job
    async def double(number: int):
        return 2 * number

    assert add(2, b=3) == 5
    assert asyncio.run(double(4)) == 8
    assert add.__doc__ == "Add two numbers."
    assert pickle.loads(pickle.dumps(add)) is add


def test_the_spec_describes_the_type_without_its_code():
    @job(estimate="10m", size="text", aliases="old.name", retry_on=OSError)
    def analyse(text: str, depth: int = 2) -> "NotImportedAtRunTime":  # noqa: F821
        """Analyse a text."""

    spec = analyse.spec
    assert spec.name == f"{__name__}.analyse"
    assert (spec.doc, spec.size_argument, spec.aliases) == (
        "Analyse a text.",
        "text",
        ("old.name",),
    )
    assert spec.defaults == Options(estimate=600, retry_on=("builtins.OSError",))
    assert spec.schema["required"] == ["text"]
    assert spec.schema["properties"]["depth"]["default"] == 2


def test_a_schedule_is_announced_with_its_type_under_a_name_of_its_own():
    report = job(name="report")(lambda region: 0)
    report.options(deadline="3h").schedule("0 6 * * *", zone="UTC", arguments={"region": "eu"})
    [daily] = report.spec.schedules
    assert (daily.name, daily.arguments) == ("report", {"region": "eu"})
    assert daily.options == Options(deadline=3 * 3600)
    with pytest.raises(InvalidInput, match="Two schedules"):
        report.schedule("0 7 * * *", arguments={"region": "us"})


def opaque(connection: socket.socket):
    pass


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda: job(priority=11)(lambda: 0), "from 1 to 10"),
        (lambda: job(size="txt")(lambda text: 0), "Did you mean 'text'"),
        (lambda: job(retry_on=OSError())(lambda: 0), "not an exception class"),
        (lambda: job(idempotency_key="k")(lambda: 0), "belongs to one job"),
        (lambda: job(functools.partial(add, 1)), "has no name"),
        (lambda: job("reports"), "options by name"),
        (lambda: job(lambda *rows: 0), "passable by name"),
        (lambda: job(lambda: (yield)), "generator"),
        (lambda: job(opaque).spec, "socket"),
        (lambda: add.options(public=True), "belongs to the type"),
        (lambda: add.schedule("daily", arguments={"a": 1}), "not a cron expression"),
        (lambda: add.schedule("0 6 * * *", zone="Europe/Pariss"), "Did you mean 'Europe/Paris'"),
        (lambda: add.schedule("0 6 * * *"), "'a' of everyday.add: it is required"),
        (lambda: add.options(deadline="2027-01-31").schedule("0 6 * * *"), "suits one job"),
        (lambda: add.submit(1, 2, 3), "2 by position"),
        (lambda: add.submit(1, a=2), "given twice"),
        (lambda: add.submit_many([{"a": 1}, 2]), "Item 1 .* not a dict"),
    ],
)
def test_a_mistake_in_a_definition_or_call_is_named(define, cause):
    with pytest.raises(InvalidInput, match=cause):
        define()


def test_a_running_job_keeps_what_it_submits_for_its_outcome(children):
    batch = add.submit_many({"a": a} for a in range(3))
    add.options(priority=9).options(after=batch).submit(1, b=2)

    assert [child.batch for child in children] == [True, False]
    last = children[1].submission
    assert last.options == Options(priority=9, after=(Ref("sibling", 0),))
    assert json.loads(bytes(last.arguments[0])) == {"a": 1, "b": 2}


def test_waiting_for_ones_own_child_raises_at_once(children):
    with pytest.raises(InvalidInput, match="only once that job has succeeded"):
        add.submit(1).result()


def test_a_child_of_an_earlier_attempt_cannot_be_depended_on(children):
    earlier = add.submit(1)
    context.switch(context.Running(Work(2, 1, b"{}")))
    with pytest.raises(InvalidInput, match="another attempt"):
        add.options(after=earlier)


def test_modules_load_from_the_working_directory_by_name_and_alias(modules):
    modules(nightly=JOB.format("aliases=['old']", "run"))
    types = load_modules(["nightly", "nightly.py"])
    assert list(types) == ["nightly.run", "old"]
    assert types["old"] is types["nightly.run"]


@pytest.mark.parametrize(
    ("source", "names", "cause"),
    [
        ("", ["absent"], "no module 'absent'"),
        ("", ["nightly"], "defines no job"),
        ("\nimport absent", ["nightly"], r"Cannot import nightly.*absent.*nightly.py, line 2"),
        ("def (", ["nightly"], "SyntaxError.*line 1"),
        (JOB.format("name='x'", "a") + JOB.format("name='x'", "b"), ["nightly"], "Both nightly.a"),
    ],
)
def test_a_module_that_cannot_be_used_says_why(modules, source, names, cause):
    modules(nightly=source)
    with pytest.raises(InvalidInput, match=cause):
        load_modules(names)


def test_a_file_elsewhere_loads_by_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "far_away.py").write_text("from shunter import job\n@job\ndef ping(): pass\n")
    assert list(load_modules([str(tmp_path / "far_away.py")])) == ["far_away.ping"]


def test_a_missing_package_names_the_python_that_lacks_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "needy.py").write_text("import not_installed\n")
    with pytest.raises(InvalidInput) as refusal:
        load_modules(["needy"])
    assert f"Install it for {sys.executable}" in str(refusal.value)


def test_a_scripts_jobs_have_the_names_that_a_worker_gives_them(tmp_path):
    script = tmp_path / "nightly.py"
    script.write_text(JOB.format("", "run") + "print(run.name)")
    assert subprocess.check_output([sys.executable, script], text=True) == "nightly.run\n"


def test_every_exported_name_exists():
    assert all(getattr(shunter, name) for name in shunter.__all__)


HIDDEN = """
import functools
from shunter import job
from factories import make, TABLE, imported

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)
    return wrapper

@doubled
@functools.cache
@job
def above(n: int): return n

@job
@doubled
def below(n: int): return n

class Reports:
    @staticmethod
    @job(name="in_class")
    def monthly(n: int): return n

NESTED = {"times": [make(3)]}
make(4)
"""
FACTORIES = """
import functools
from shunter import job

def make(factor):
    return job(name=f"times{factor}")(lambda n: n * factor)

TABLE = {2: make(2)}
imported = functools.cache(make(5))
not_imported = make(6)
"""


def test_wrapped_and_factory_made_types_are_found_and_run_as_when_called(modules):
    modules(hidden=HIDDEN, factories=FACTORIES)
    load_modules(["hidden"])
    gc.collect()
    types = load_modules(["hidden"])
    assert {name: each.function(n=10) for name, each in types.items()} == {
        "hidden.above": 20,
        "hidden.below": 20,
        "in_class": 10,
        **{f"times{factor}": 10 * factor for factor in (2, 3, 4, 5)},
    }
    with testing.sandbox():
        assert sys.modules["hidden"].above.submit(4).result() == 8


def test_a_factorys_types_need_names_of_their_own(modules):
    modules(nightly="from shunter import job\nALL = [job(lambda: 0) for _ in 'ab']")
    with pytest.raises(InvalidInput, match=r"@job\(name="):
        load_modules(["nightly"])
