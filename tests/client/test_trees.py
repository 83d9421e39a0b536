"""`handle.tree` and `unique`, alike on a real installation and in a sandbox."""

import asyncio
import json
import pickle
import secrets

import pytest

from shunter import JobFailed, NotFound, get, testing
from shunter.client import http
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from tests.workloads.branching import (
    crawl,
    follow,
    for_ever,
    gather,
    give_up,
    page,
    share,
    split,
    square,
    square_twice,
)


@pytest.fixture(scope="module")
def worker(shared_installation):
    started = shared_installation.worker("tests.workloads.branching", slots=2, cpus=2)
    yield
    started.stop()


@pytest.fixture
def real(worker, installation):
    return installation


@pytest.fixture(params=["real", "sandbox"])
def anywhere(request):
    if request.param == "real":
        yield request.getfixturevalue("real")
    else:
        with testing.sandbox() as jobs:
            yield jobs


def test_a_tree_is_waited_for_counted_and_read_as_a_whole(anywhere, monkeypatch):
    monkeypatch.setattr(http, "TREE_RESULTS_AT_ONCE", 4)
    root = split.submit(3)
    report = gather.options(after=root.tree).submit()
    seen = [handle.result() for handle in root.tree.as_completed("1m")]
    results = root.tree.results("1m")
    assert sorted(seen) == sorted(results) == [0] * 8 + [1] * 4 + [2] * 2 + [3]
    assert results[:3] == [3, 2, 2]
    assert report.result("1m") == results == asyncio.run(root.tree.aresults())
    assert root.tree.counts == root.tree.wait() == pickle.loads(pickle.dumps(root.tree)).counts
    assert root.children()[0].tree.counts["succeeded"] == 7


def test_failures_in_a_tree_cancel_its_dependant_until_they_are_retried(anywhere, tmp_path):
    (broken := tmp_path / "broken").touch()
    root = split.submit(1, str(broken))
    report = gather.options(after=root.tree).submit()
    with pytest.raises(JobFailed, match="broken"):
        root.tree.results("1m")
    assert report.wait("1m") == "cancelled"
    broken.unlink()
    assert root.tree.retry_failed() == 2
    assert gather.options(after=root.tree).submit().result("1m") == [1, 0, 0]
    assert report.result("1m") == [1, 0, 0]


def test_a_cancel_ends_a_tree_that_would_grow_for_ever(real, eventually):
    root = for_ever.submit()
    eventually(lambda: root.tree.counts["succeeded"] > 30)
    with pytest.raises(TimeoutError, match=f"Tree {root.id} still has"):
        root.tree.wait(0)
    assert root.tree.cancel() > 0
    assert root.tree.wait("1m")["cancelled"] > 0


def test_a_crawl_visits_each_page_once_and_hands_on_their_files(anywhere):
    site = secrets.token_hex(4)
    root = crawl.submit(site)
    assert root.tree.wait("1m")["succeeded"] == 15
    first, report = root.children()
    assert report.result() == list(range(13))
    assert page.submit(site, 0, linked_from=99).id == first.id
    assert sum(page.submit_many([{"site": site, "number": 5}]).counts.values()) == 0


def test_a_batchs_results_line_up_with_its_rows_though_keys_are_held(anywhere):
    salt, numbers = secrets.token_hex(4), [3, 1, 2, 1, 4, 3]
    square.options(start_at=1, priority=1).submit(salt, 3)
    batch = square.submit_many({"salt": salt, "number": number} for number in numbers)
    assert batch.results("1m") == [number**2 for number in numbers]
    with pytest.raises(JobFailed, match="would not line up"):
        square_twice.submit(salt).result("1m")


def test_a_durable_job_waits_for_a_unique_childs_tree_or_cancels_one(anywhere):
    site = secrets.token_hex(4)
    both = [share.submit(site), share.submit(site)]
    assert [handle.result("1m") for handle in both] == [[True, True]] * 2
    cancelled, failed = give_up.submit().result("1m")
    assert (cancelled > 0, failed) == (True, 0)


def test_a_child_waits_only_for_what_its_parent_was_given(anywhere):
    stranger = split.submit(1)
    for name in (f"job:{stranger.id}", f"tree:{stranger.id}"):
        with pytest.raises(JobFailed, match="may name only itself"):
            follow.submit(name).result("1m")
        given = follow.options(after=stranger.tree).submit(name)
        assert given.tree.wait("1m")["succeeded"] == 2


def test_the_command_line_follows_and_steers_a_tree(real, tmp_path):
    (broken := tmp_path / "broken").touch()
    root = split.submit(1, str(broken))
    waited = real.cli("wait", root.id, "--tree")
    assert (waited.returncode, waited.stdout) == (1, "1 succeeded, 2 failed\n")
    assert len(json.loads(real.cli("list", "--tree", root.id, "--json").stdout)) == 3
    broken.unlink()
    assert real.cli("retry", root.id, "--tree").stdout == "Queued 2 jobs.\n"
    report = real.cli("submit", "branching.gather", "--after", f"tree:{root.id}", "--wait")
    assert json.loads(report.stdout) == [1, 0, 0]
    assert real.cli("show", root.id, "--tree").stdout == "3 succeeded\n"
    endless = for_ever.submit()
    assert real.cli("cancel", endless.id, "--tree").returncode == 0
    assert endless.tree.wait("1m")["cancelled"]
    assert "the id of one job" in real.cli("cancel", "--tree").stderr


def test_a_tree_is_hidden_from_other_users(real):
    root = split.options(start_at="1h").submit(0)
    stranger = HttpBackend(real.url, real.token_for("tree-stranger"))
    for ask in (stranger.tree, stranger.cancel_tree, stranger.retry_tree):
        with pytest.raises(NotFound):
            ask(root.id)
    with using(stranger), pytest.raises(NotFound):
        get(root.id)
    assert stranger.get("jobs", tree=root.id)["items"] == []
    assert stranger.post("jobs/cancel", {"tree": root.id}) == {"count": 0}
    assert root.tree.cancel() == 1
