from contextlib import closing

from django.db import OperationalError

from shunter_jobs.maintenance.periodic import PeriodicTasks


def test_a_task_that_postgres_refuses_is_tried_again_and_says_so_once(caplog, eventually):
    tries = []

    def prune():
        tries.append(None)
        raise OperationalError("too many clients already")

    with closing(PeriodicTasks([(0.001, prune)])):
        eventually(lambda: len(tries) > 3)
    assert caplog.text.count("too many clients already") == 1
