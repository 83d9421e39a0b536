import sys

from celery import Celery

from benchmarks import work
from tests.harness import eventually

_DJANGO = {"DJANGO_SETTINGS_MODULE": "benchmarks.contenders.celery_settings"}


class CeleryWithResults:
    """Prefork workers with a deep prefetch, as advised for short tasks, and results in Postgres."""

    name = "Celery with django-celery-results"

    def __init__(self, site, confirm=False):
        self.site = site
        site.python("-m", "django", "migrate", env=_DJANGO, check=True)
        app = Celery("peer", broker=site.broker_url, set_as_current=False, fixups=[])
        app.conf.broker_transport_options = {"confirm_publish": confirm}
        self._tasks = {
            function.__name__: app.task(function, name=function.__name__)
            for function in (work.nothing, work.stamp, work.nap)
        }

    def start_workers(self, slots=2):
        worker = self.site.spawn(
            "celery",
            [
                *(sys.executable, "-m", "celery", "-A", "benchmarks.contenders.celery_tasks"),
                *("worker", f"--concurrency={slots}", "--prefetch-multiplier=64"),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            ],
            env=_DJANGO | {"C_FORCE_ROOT": "1"},
        )
        worker.wait_for(lambda: "[queues]" in worker.log)

    def submit_many(self, kind, rows):
        task = self._tasks[kind]
        with task.app.producer_or_acquire() as producer:
            for row in rows:
                task.apply_async(kwargs=row, producer=producer)

    def submit(self, kind, **arguments):
        self._tasks[kind].delay(**arguments)

    def wait(self, total):
        eventually(lambda: self.stored() >= total, 600)

    def stored(self):
        return self.site.sql(
            "SELECT count(*) FROM django_celery_results_taskresult WHERE status = 'SUCCESS'"
        )[0][0]
