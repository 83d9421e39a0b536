from datetime import UTC, datetime

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.urls import path

from shunter_jobs.models import Account, AuditRecord, Job
from shunter_jobs.services import control
from shunter_jobs.web.admin.records import AuditRecordAdmin
from tests.monitoring import past

pytestmark = pytest.mark.django_db

projects_admin = admin.AdminSite("project")
projects_admin.register(AuditRecord, AuditRecordAdmin)
projects_admin.register(User, fields=["username", "groups"])
urlpatterns = [path("own/", projects_admin.urls)]


def test_changes_to_users_and_their_groups_are_recorded(admin_client, audited):
    admin_client.post("/admin/auth/group/add/", {"name": "analysts"})
    assert audited() == ["admin added the group analysts"]


@pytest.mark.parametrize("model", [User, Group])
def test_each_of_many_deleted_users_or_groups_is_recorded(admin_client, audited, model):
    kind, field = model._meta.model_name, getattr(model, "USERNAME_FIELD", "name")
    ids = [model.objects.create(**{field: name}).pk for name in "ab"]
    data = {"action": "delete_selected", "_selected_action": ids, "post": "yes"}
    admin_client.post(f"/admin/auth/{kind}/", data)
    assert audited() == [f"admin deleted the {kind} a", f"admin deleted the {kind} b"]


def test_the_record_names_the_groups_that_a_user_gained_and_lost(admin_client, ann, audited):
    ann.groups.create(name="interns")
    joined = {"date_joined_0": "2020-01-01", "date_joined_1": "00:00"}
    data = {"username": "ann", "groups": [Group.objects.create(name="analysts").pk], **joined}
    admin_client.post(f"/admin/auth/user/{ann.pk}/change/", data)
    assert "ann: active off; gained groups analysts; lost groups interns" in audited()[0]


@pytest.mark.urls(__name__)
def test_a_projects_own_pages_for_users_are_audited_too(admin_client, ann, audited):
    data = {"username": "ann", "groups": [Group.objects.create(name="analysts").pk]}
    admin_client.post(f"/own/auth/user/{ann.pk}/change/", data)
    ids = [ann.pk, User.objects.create(username="bo").pk]
    data = {"action": "delete_selected", "_selected_action": ids, "post": "yes"}
    admin_client.post("/own/auth/user/", data)
    assert audited() == [
        "admin edited the user ann: gained groups analysts",
        "admin deleted the user bo",
        "admin deleted the user ann",
    ]
    assert LogEntry.objects.earliest("id").get_change_message() == "Changed Groups."


def test_times_are_in_the_operators_zone_and_say_so(operator):
    Account.objects.create(user=User.objects.get(), time_zone="Asia/Kolkata")
    AuditRecord.objects.create(at=datetime(2026, 5, 1, 12, tzinfo=UTC))
    assert "2026-05-01 17:30:00 IST" in operator.get("/admin/shunter/auditrecord/").text


def test_a_users_history_names_its_zone(admin_client, ann):
    assert "Times are in UTC" in admin_client.get(f"/admin/auth/user/{ann.pk}/history/").text


def test_the_record_says_which_jobs_were_touched_and_is_found_by_any_of_them(operator):
    def found(text):
        return operator.get("/admin/shunter/auditrecord/", {"q": text}).context["cl"].result_list

    for id in (1, 2, 3, 7, 9):
        past.waiting(id=id)
    control.cancel(Job.objects.exclude(id=7), None)
    [record] = found("2")
    assert (found("job #9"), found("7")) == ([record], [])
    assert "1 to 3, 9<" in operator.get(f"/admin/shunter/auditrecord/{record.pk}/change/").text
