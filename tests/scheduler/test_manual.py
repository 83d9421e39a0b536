import re

from shunter_scheduler.estimates import Estimator
from shunter_scheduler.policies import Policy
from tests.docs.manual import PROJECT, blocks
from tests.scheduler.driver import Driver, worker

MANUAL = (PROJECT / "docs" / "scheduling.md").read_text()
EXAMPLE = re.findall(r"\| (\w+) \| (\d+) min \| (\d+) \| (\d*).*?\| (\S+) \| (\d+) min \|", MANUAL)


def submit_the_example(due_minutes=None):
    driver = Driver(worker("a"), estimates=Estimator())
    jobs = {}
    for name, minutes, priority, due, *_ in EXAMPLE:
        due_in = 60 * int(due_minutes or due) if due else None
        jobs[name] = driver.add(60 * int(minutes), type=name, priority=int(priority), due_in=due_in)
    return driver, jobs


def test_the_worked_example_has_the_weights_and_starts_that_it_states():
    driver, jobs = submit_the_example()
    began = driver.now
    steps = {name: dict(driver.why(id).weight) for name, id in jobs.items()}
    driver.drain()
    for name, *_, weight, minutes in EXAMPLE:
        assert steps[name]["Weight"] == weight
        assert driver.started[jobs[name]] - began == 60 * int(minutes)
    added = re.search(r"adds (\S+) to its priority", MANUAL)[1]
    assert steps["export"]["Its deadline is near"] == f"priority plus {added}"


def test_the_worked_examples_export_starts_first_when_it_is_due_sooner():
    driver, jobs = submit_the_example(re.search(r"Were it due in (\d+) min", MANUAL)[1])
    assert driver.start() == [jobs["export"]]


def test_the_manuals_weight_function_orders_jobs():
    (source,) = blocks("scheduling.md", "python")
    exec(source, defined := {})
    driver = Driver(worker("a"), policy=Policy("custom", function=defined["weight"]))
    driver.add(10, priority=9)
    invoice = driver.add(10, type="billing.invoice")
    assert driver.start() == [invoice]
