import os

import dj_database_url
import django
from django.db import connection

from benchmarks.contenders import shunter_types
from tests.harness import eventually


def use_database(url):
    """Make this process a Django process of that installation."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "shunter_site.settings"
    django.setup()
    connection.close()
    address = dj_database_url.parse(url)
    for key in ("HOST", "PORT", "USER", "PASSWORD", "NAME"):
        connection.settings_dict[key] = address[key]


class Shunter:
    """On its defaults, with jobs submitted from a Django process."""

    name = "Shunter"

    def __init__(self, site, **options):
        self.site = site
        self._options = options
        self._batches = []
        use_database(site.database_url)
        self.dispatcher = site.dispatcher()
        eventually(lambda: site.sql("SELECT FROM shunter_snapshot"))

    def start_workers(self, slots=None, **flags):
        self.worker = self.site.worker(shunter_types.__name__, slots=slots, **flags)

    def submit_many(self, kind, rows):
        submitter = getattr(shunter_types, kind).options(**self._options)
        self._batches.append(submitter.submit_many(rows))

    def submit(self, kind, **arguments):
        getattr(shunter_types, kind).submit(**arguments)

    def submit_chain(self, kind, rows):
        job_type, last = getattr(shunter_types, kind), None
        for row in rows:
            last = job_type.options(after=last).submit(**row)

    def submit_ranked(self, kind, arguments, **options):
        getattr(shunter_types, kind).options(**options).submit(**arguments)

    def wait_for_batch(self, batch):
        self._batches.append(batch)
        self.wait(None)

    def wait(self, total):
        from shunter_jobs import models
        from shunter_jobs.queries import polling

        while self._batches:
            jobs = models.Job.objects.filter(batch=self._batches.pop().id)
            polling.until(lambda jobs=jobs: polling.have_ended(jobs), 600)

    def stored(self):
        return self.site.sql(
            "SELECT count(*) FROM shunter_job WHERE state = 'succeeded' AND result IS NOT NULL"
        )[0][0]
