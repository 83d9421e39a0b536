import pytest

from shunter_scheduler.estimates import Declared, Estimator, Sample


class Learner(Estimator):
    """An estimator with short ways to teach it and ask it."""

    def ran(self, seconds=1.0, *, type="t", size=0, memory=None, cpu=None, user=None, **more):
        declared = Declared(seconds=more.pop("declared", None))
        complete = more.pop("complete", True)
        self.observe(type, Sample(size, seconds, memory, cpu, declared, complete, **more), user)

    def ask(self, size=0, *, type="t", user=None, **declared):
        return self.estimate(type, size, Declared(**declared), user)


@pytest.fixture
def learner():
    return Learner()


@pytest.fixture
def new_learner():
    return Learner
