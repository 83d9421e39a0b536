"""Whatever a module does at import works in its jobs, and only an unsafe one is not forked."""

import textwrap

import pytest

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.worker.fake_dispatcher import FakeDispatcher, pid_in, result

PRELUDE = "import logging, os, pathlib, random, socket, sys, tempfile, threading, shunter\n"
ASK = """
import sys; from shunter.worker.executor import fork_server
loaded = fork_server._import(["module"])[1]
print(loaded.error or loaded.hazard, loaded.import_in_each)
"""


@pytest.fixture
def write(tmp_path):
    def write(source):
        (tmp_path / "module.py").write_text(PRELUDE + textwrap.dedent(source))
        return {"PYTHONPATH": str(tmp_path)}

    return write


@pytest.mark.parametrize(
    ("source", "hazard"),
    [
        ("import numpy; numpy.ones((300, 300)) @ numpy.ones((300, 300))", " False"),
        (
            "logging.basicConfig(filename='log'); s = socket.socket(type=socket.SOCK_DGRAM)",
            " False",
        ),
        ("with tempfile.TemporaryDirectory(): pass", " False"),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", "a thread"),
        ("import sqlite3; db = sqlite3.connect('db'); db.execute('create table t(a)')", "an open"),
        ("import asyncio; loop = asyncio.new_event_loop()", "an open"),
        ("import multiprocessing; lock = multiprocessing.get_context('fork').Lock()", "a lock"),
        ("folder = tempfile.TemporaryDirectory()", "a temporary file True"),
        ("draw = random.Random()", "a random generator True"),
        ("import polars; polars.Series(range(9)).sort()", "compiled library True"),
        ("server = socket.create_server(('127.0.0.1', 0))", "device False"),
        (
            "sys.modules['torch.cuda'] = cuda = type(sys)('cuda'); pid = os.getpid()\n"
            "cuda._is_in_bad_fork = lambda: os.getpid() != pid",
            "CUDA in use True",
        ),
    ],
)
def test_what_makes_a_fork_unsafe(undispatched, tmp_path, write, source, hazard):
    write(f"{source}\n@shunter.job\ndef f(): pass")
    said = undispatched.python("-c", ASK, cwd=tmp_path)
    assert hazard in said.stdout, said.stderr
    assert hazard.startswith(" ") == said.stdout.startswith(" ")


def test_a_process_that_imports_for_itself(undispatched, tmp_path, write):
    source = f"""
        import logging.handlers, queue, time
        import polars
        here = pathlib.Path({str(tmp_path)!r})
        RATES = polars.DataFrame({{"rate": [2, 1]}}).sort("rate")
        VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")
        records = queue.Queue()
        logging.basicConfig(level="INFO", handlers=[logging.handlers.QueueHandler(records)])
        logging.handlers.QueueListener(records, logging.StreamHandler()).start()
        if (here / "slow").exists():
            (here / "importing").write_text(str(os.getpid()))
            time.sleep(float((here / "slow").read_text()))

        @shunter.job
        def rate():
            logging.error("payment refused")
            return [RATES.filter(polars.col("rate") > 1)["rate"].sum(), VISIBLE, os.getpid()]
    """
    with FakeDispatcher(
        undispatched, "--resource=gpu=1", module="module", env=write(source)
    ) as dispatcher:
        ends = [dispatcher.run("rate") for _ in range(2)]
        assert result(ends[0]) == result(ends[1]) == [2, "", result(ends[0])[2]]
        assert [dispatcher.log(end.job) for end in ends] == ["ERROR:root:payment refused\n"] * 2
        assert ends[0].loaded_memory > 0

        # Each of the following needs a new process.
        (tmp_path / "slow").write_text("1.5")
        on_a_gpu = dispatcher.end(dispatcher.offer("rate", {}, timeout=1, named={"gpu": 1}))
        assert (result(on_a_gpu)[1], on_a_gpu.seconds < 1) == ("0", True)

        (tmp_path / "slow").write_text("600")
        (tmp_path / "importing").unlink()
        grant = dispatcher.offer("rate", {}, cpus=1)
        pid_in(tmp_path / "importing")
        dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED)])
        assert dispatcher.end(grant).outcome == "cancelled"

        (tmp_path / "slow").write_text("soon")
        broken = dispatcher.end(dispatcher.offer("rate", {}, cpus=1))
        assert (broken.outcome, "Cannot import module" in broken.error) == ("crashed", True)


@pytest.mark.parametrize("seeded", [True, False])
def test_forks_draw_the_same_numbers_only_if_the_module_gave_a_seed(undispatched, write, seeded):
    source = f"""
        import numpy.random, threadpoolctl
        if {seeded}: random.seed(7), numpy.random.seed(7)
        @shunter.job
        def draw():
            threads = threadpoolctl.threadpool_info()[0]["num_threads"]
            return [random.random(), numpy.random.random(), threads]
    """
    with FakeDispatcher(undispatched, module="module", env=write(source)) as dispatcher:
        first, second = (
            result(dispatcher.end(dispatcher.offer("draw", {}, cpus=n))) for n in (1, 2)
        )
        assert [first[0] == second[0], first[1] == second[1]] == [seeded, seeded]
        assert first[2] == 1
        assert "makes them itself" not in dispatcher.worker.log
