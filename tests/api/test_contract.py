"""Generated requests, valid and not, meet no server error and get the documented answers."""

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    response_schema_conformance,
    status_code_conformance,
)

from shunter_jobs.web.api import api

OPERATIONS = [
    (path, method.upper())
    for path, methods in api.get_openapi_schema(path_prefix="/api/v1/")["paths"].items()
    for method in methods
]


@pytest.fixture
def schema(db, monkeypatch):
    # Between requests Django would close the connection, and with it the test's transaction.
    monkeypatch.setattr(connections["default"], "close_if_unusable_or_obsolete", lambda: None)
    return schemathesis.openapi.from_wsgi("/api/v1/openapi.json", WSGIHandler())


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
@pytest.mark.slow
def test_generated_requests_meet_no_server_error(schema, staff, path, method):
    real = {"job_id": staff.submit(), "batch_id": staff.submit_many(2)}
    real["file_id"] = staff("POST", "files?name=a.txt", b"text")["$file"]
    staff("POST", "jobs/cancel", {"all": True})  # So that no long poll waits.
    operation = schema[path][method]
    cases = operation.as_strategy()
    if operation.body or operation.query:
        cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)

    @settings(
        max_examples=20,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.booleans())
    def check(case, aim):
        if aim:  # Random names would seldom get past "not found".
            case.path_parameters = {name: real[name] for name in case.path_parameters or {}}
            if isinstance(case.body, dict) and "type" in case.body:
                case.body["type"] = "everyday.echo"
        case.call_and_validate(
            headers={"Authorization": f"Bearer {staff.token}"},
            checks=[not_a_server_error, status_code_conformance, response_schema_conformance],
        )

    check()
