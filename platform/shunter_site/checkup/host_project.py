"""The user's own Django project, whose settings and database then take the place of the site's."""

import os
from collections.abc import Iterator

from shunter import instance
from shunter_site.checkup.connections import Settings
from shunter_site.checkup.finding import Finding, failed, ok, warning


def settings() -> Settings:
    """Without those of a local `shunter up`, which is another installation."""
    from shunter_jobs.contrib import project

    found = {name: value for name, value in instance.settings().items() if name in os.environ}
    return found | ({"SHUNTER_BROKER_URL": url} if (url := project.broker_url()) else {})


def check(_: Settings) -> Iterator[Finding]:
    from django.core.checks import run_checks

    problems = [each for each in run_checks(tags=["shunter"]) if not each.is_silenced()]
    for problem in problems:
        yield (failed if problem.is_serious() else warning)(problem.msg, problem.hint or "")
    if not problems:
        yield ok("The project's settings have all that Shunter needs.")
