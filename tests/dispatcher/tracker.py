import secrets

from shunter import job
from shunter.client.backend import using
from tests.harness import eventually
from tests.workloads import marks


class Tracker:
    """Submits marking jobs to an installation, and reads their marks."""

    def __init__(self, installation, folder):
        self.installation = installation
        self.folder = folder
        self.type = job(name=f"step-{secrets.token_hex(4)}")(marks.step)
        (folder / "marks").touch()

    def worker(self, *arguments, env=None, **options):
        env = {"STEP_TYPE": self.type.name, **(env or {})}
        return self.installation.worker("tests.workloads.marks", *arguments, env=env, **options)

    def submitting(self, by=None):
        return using(by or self.installation.client)

    def submit(self, name, hold=False, seconds=0, acts="", by=None, **options):
        with self.submitting(by):
            return self.type.options(**options).submit(str(self.folder), name, hold, seconds, acts)

    def submit_many(self, names, each=None, by=None, **options):
        rows = [{"folder": str(self.folder), "name": name, **(each or {})} for name in names]
        with self.submitting(by):
            return self.type.options(**options).submit_many(rows)

    def occupy(self, name="blocker", **options):
        """Start a job that holds its slot until it is released."""
        handle = self.submit(name, hold=True, **options)
        self.await_start(name)
        return handle

    def release(self, *names):
        for name in names or ["blocker"]:
            (self.folder / name).touch()

    def await_start(self, name, times=1):
        eventually(lambda: self.started().count(name) >= times, 60)

    def marks(self):
        lines = (self.folder / "marks").read_text().splitlines()
        return [(word, name, float(at)) for word, name, at in map(str.split, lines)]

    def started(self):
        return [name for word, name, _ in self.marks() if word == "start"]

    def record(self, handle):
        return self.installation.client.job(handle.id)

    def outcomes(self, handle):
        return [attempt["outcome"] for attempt in self.record(handle)["attempts"]]

    def await_reason(self, handle, words):
        return eventually(lambda: words in (job := self.record(handle))["reason"] and job)

    def await_intake(self):
        """Until the dispatcher has read all that was written so far."""
        eventually(lambda: not self.installation.sql("SELECT FROM shunter_change"))


def finish(*handles):
    return [handle.wait(60) for handle in handles]
