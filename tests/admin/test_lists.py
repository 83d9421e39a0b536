import pytest
from django.contrib import admin
from django.contrib.admin.utils import quote
from django.db import connection
from django.test.utils import CaptureQueriesContext

from shunter_jobs.models import Account, Alert, AuditRecord, Batch, GroupQuota, Job, Schedule, Token
from shunter_jobs.web.admin.base import HistoryAdmin
from tests.monitoring import past
from tests.monitoring.past import MARKUP

pytestmark = pytest.mark.django_db

ADMINS = {
    model._meta.model_name: each
    for model, each in admin.site._registry.items()
    if model._meta.app_label == "shunter"
}


@pytest.fixture
def fill(django_user_model):
    def fill(number):
        name = f"{MARKUP}_{number}"
        user = django_user_model.objects.create(username=name)
        past.worker(f"w{number}", group=name, name=name)
        past.job_type(name)
        batch = Batch.objects.create(owner=user, name=name)
        past.ended(state="failed", type=name, error=name, args={name: 1}, owner=user, batch=batch)
        job = past.waiting("rejected", reason=name, owner=user)
        Schedule.objects.create(name=name, type=name, owner=user, last_job=job)
        Account.objects.create(user=user)
        GroupQuota.objects.create(group=user.groups.create(name=name), waiting_quota=1)
        Token.issue(user, name)
        Alert.note(Alert.Kind.FAILURE, name, name)
        AuditRecord.objects.create(who=name, what=name)

    return fill


@pytest.mark.parametrize("name", ADMINS)
def test_each_list_makes_a_fixed_number_of_queries_and_shows_text(operator, fill, name):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            page = operator.get(f"/admin/shunter/{name}/", follow=True)
        assert page.status_code == 200
        assert MARKUP not in page.text
        return [query["sql"] for query in captured]

    queries()
    fill(1)
    few = queries()
    for number in range(2, 6):
        fill(number)
    assert len(queries()) == len(few)
    if isinstance(ADMINS[name], HistoryAdmin):
        assert not [sql for sql in few if "COUNT(" in sql or "OFFSET" in sql or "DISTINCT" in sql]
    if row := ADMINS[name].model.objects.first():
        page = operator.get(f"/admin/shunter/{name}/{quote(row.pk)}/change/", follow=True)
        assert page.status_code == 200
        assert MARKUP not in page.text


@pytest.mark.parametrize("name", sorted(ADMINS.keys() - {"schedule", "config", "groupquota"}))
def test_not_even_a_superuser_deletes_what_others_need(admin_client, fill, name):
    fill(1)
    row = ADMINS[name].model.objects.first()
    address = f"/admin/shunter/{name}/{quote(row.pk)}/delete/"
    assert admin_client.post(address, {"post": "yes"}).status_code == 403


def test_no_form_writes_a_job(admin_client):
    job = past.waiting()
    for address in (f"{job.pk}/change/", "add/"):
        answer = admin_client.post(f"/admin/shunter/job/{address}", {"state": "succeeded"})
        assert answer.status_code == 403
    assert Job.objects.get().state == "queued"


@pytest.mark.parametrize("name", ADMINS)
def test_a_nul_in_an_address_is_no_server_error(operator, name):
    for address in ("%00/change/", "?kind__exact=%00", "?name=%00"):
        assert operator.get(f"/admin/shunter/{name}/{address}", follow=True).status_code == 200
