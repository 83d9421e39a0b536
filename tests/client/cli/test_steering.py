def test_waiting_jobs_are_explained_changed_cancelled_and_retried(shunter, group, eventually):
    first, second = (
        shunter("submit", "everyday.add", "a=1", "--group", group, "--json")["id"] for _ in "12"
    )
    eventually(lambda: group in shunter("why", first).stdout)
    assert "Not finished" in shunter("wait", first, "--timeout=0", status=1).stderr
    assert shunter("set", first, "--priority=9", "--json")["priority"] == 9
    assert [job["id"] for job in shunter("list", "--group", group, "--json")] == [second, first]
    assert "newest 1" in shunter("list", "--group", group, "--limit=1").stderr

    shunter("cancel", status=2)
    shunter("cancel", "--state=queued", "--batch=", status=2)
    shunter("cancel", first, 10**15, status=2)
    assert shunter("cancel", "--group", group).stdout == "Cancelled 2 jobs.\n"
    assert "Only a waiting job" in shunter("set", first, "--urgent", status=2).stderr
    assert shunter("retry", first, "--json") == {"count": 1}
    assert shunter("list", first, second, "--state=cancelled", "--json")[0]["id"] == second


def test_a_retry_says_that_a_unique_key_holds_a_job_back(shunter, everyday, group):
    body = {"type": "everyday.add", "args": {"a": 1}, "options": {"group": group, "unique": group}}
    ids = []
    for _ in "12":
        ids.append(everyday.client.post("jobs", body)["id"])
        shunter("cancel", ids[-1])
    assert "unique key" in shunter("retry", *ids).stderr
    shunter("cancel", *ids)


def test_a_rejected_job_can_be_tried_anyway(shunter, eventually):
    job_id = shunter("submit", "everyday.add", "a=1", "--memory=900TiB").stdout.strip()
    eventually(lambda: shunter("why", job_id, "--json")["state"] == "rejected")
    assert shunter("retry", job_id, "--anyway", "--json") == {"count": 1}
    shunter("wait", job_id, "--timeout=30s")
