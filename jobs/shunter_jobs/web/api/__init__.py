"""The HTTP API. To add endpoints, write a module with a `router` and list it here."""

from shunter_jobs.web.api import (
    batches,
    dependencies,
    events,
    failures,
    files,
    fleet,
    jobs,
    notifications,
    policy,
    report,
    trees,
    uploads,
)
from shunter_jobs.web.api.exchange import TokenAuth

api = failures.Api(
    title="Shunter",
    version="1",
    description="Submit and follow jobs. Send a token as `Authorization: Bearer ...`.",
    urls_namespace="shunter:api",
    auth=TokenAuth(),
)
failures.handle_in(api)
for module in (
    jobs,
    dependencies,
    events,
    batches,
    trees,
    files,
    fleet,
    policy,
    notifications,
    report,
    uploads,
):
    api.add_router("", module.router)
