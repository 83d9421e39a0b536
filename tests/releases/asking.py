"""What is asked of an installation, both before it is stored and after it is opened again."""

import json

from shunter.client.http import HttpBackend
from shunter.protocol.states import FINAL

WORKLOAD = "tests.releases.workload"

# These follow from the time of asking, or from arithmetic and wording that a release may improve.
_NOT_PROMISED = {
    *("expected_start", "expected_finish", "at_risk", "weight", "next"),
    *("since", "until", "readable", "estimate", "time_growth", "memory_growth"),
}


def ask(site, token, path, body=None):
    """The API's answer, as JSON values or else as text."""
    route, _, query = path.partition("?")
    response = HttpBackend(site.url, token).send(
        "GET" if body is None else "POST",
        route,
        body and body.encode(),
        query=dict(pair.split("=") for pair in query.split("&") if pair),
    )
    if "json" in response.headers["Content-Type"]:
        return json.loads(response.data, object_hook=_promised)
    return response.data.decode()


def celery_results(site, task_ids):
    printed = site.django(
        f"import json\nfrom {WORKLOAD} import celery\n"
        f"results = map(celery.AsyncResult, {list(task_ids)})\n"
        "print(json.dumps({each.id: [each.state, repr(each.result)] for each in results}))"
    )
    return json.loads(printed)


def start_worker(site, **options):
    env = {
        "DJANGO_SETTINGS_MODULE": "tests.releases.settings",
        "SHUNTER_DATABASE_URL": site.database_url,
    }
    return site.worker(WORKLOAD, "tests.releases.saving_workload", cpus=8, env=env, **options)


def _promised(record):
    passing = _NOT_PROMISED if record.get("state") in FINAL else _NOT_PROMISED | {"reason"}
    return {name: value for name, value in record.items() if name not in passing}
