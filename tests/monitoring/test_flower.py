import pytest

pytestmark = pytest.mark.django_db


def test_flower_is_for_staff_and_only_for_reading(client, admin_client, django_user_model):
    assert client.get("/flower/").status_code == 302
    assert client.post("/flower/tasks/datatable").status_code == 302
    client.force_login(django_user_model.objects.create(username="ann"))
    assert client.get("/flower/").status_code == 403
    assert admin_client.post("/flower/api/task/revoke/1").status_code == 403
    assert "Flower is not set up" in admin_client.get("/flower/").text


def test_the_broker_page_leads_to_the_backlog(admin_client):
    assert admin_client.get("/flower/broker").url == "/dashboard/#backlog"
    assert 'id="backlog"' in admin_client.get("/dashboard/").text
