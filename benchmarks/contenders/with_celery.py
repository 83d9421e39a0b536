import json
import sys

from celery import Celery, chain

from benchmarks import work
from benchmarks.contenders.polling import wait_until

_DJANGO = {"DJANGO_SETTINGS_MODULE": "benchmarks.contenders.celery_settings"}
_STORED = "SELECT count(*) FROM django_celery_results_taskresult WHERE status = 'SUCCESS'"


class CeleryWithResults:
    """Prefork workers with a deep prefetch, as advised for short tasks, and results in Postgres."""

    name = "Celery with django-celery-results"
    settings = {"worker_prefetch_multiplier": 64}
    pool = "prefork"

    def __init__(self, site, confirm=False):
        self.site = site
        site.python("-m", "django", "migrate", env=_DJANGO, check=True)
        app = Celery("peer", broker=site.broker_url, set_as_current=False, fixups=[])
        app.conf.broker_transport_options = {"confirm_publish": confirm}
        app.conf.update(self.settings)
        self._tasks = {
            name: app.task(function, name=name, shared=False)
            for name, function in work.KINDS.items()
        }

    def start_workers(self, slots=2, **_resources):
        """Slots are the only resource that Celery knows."""
        worker = self.site.spawn(
            "celery",
            [
                *(sys.executable, "-m", "celery", "-A", "benchmarks.contenders.celery_tasks"),
                *("worker", f"--concurrency={slots}", f"--pool={self.pool}"),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            ],
            env=_DJANGO | {"C_FORCE_ROOT": "1", "PEER_SETTINGS": json.dumps(self.settings)},
        )
        worker.wait_for(lambda: "[queues]" in worker.log)

    def submit_many(self, kind, rows):
        task = self._tasks[kind]
        with task.app.producer_or_acquire() as producer:
            for row in rows:
                task.apply_async(kwargs=row, producer=producer)

    def submit(self, kind, **arguments):
        self._tasks[kind].delay(**arguments)

    def submit_chain(self, kind, rows):
        chain(*(self._tasks[kind].si(**row) for row in rows)).delay()

    def submit_ranked(self, kind, arguments, priority, deadline=None):
        """Celery has no deadlines: `expires` would drop the task."""
        self._tasks[kind].apply_async(kwargs=arguments, priority=priority)

    def wait(self, total):
        wait_until(self.site, f"({_STORED}) >= {total}")

    def stored(self):
        return self.site.sql(_STORED)[0][0]


class CeleryWithThreads(CeleryWithResults):
    name = "Celery's thread pool, results stored"
    pool = "threads"


class CeleryTrackingStarts(CeleryWithResults):
    """Like Shunter, it stores that a job is running before the job starts."""

    name = "The same, with task_track_started"
    settings = CeleryWithResults.settings | {"task_track_started": True}


class CeleryWithPriorities(CeleryWithResults):
    """As advised for long tasks. Without late acknowledgement, each busy slot reserves another."""

    name = "Celery"
    settings = {
        "task_queue_max_priority": 10,
        "worker_prefetch_multiplier": 1,
        "task_acks_late": True,
    }
