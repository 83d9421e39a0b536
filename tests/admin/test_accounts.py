import re

import pytest

from shunter.errors import Forbidden
from shunter_jobs.models import Account, Token
from shunter_jobs.queries import access

pytestmark = pytest.mark.django_db


def test_a_quota_is_set_and_a_bad_zone_refused(save, ann, audited):
    assert set(save("account/add", user="bob", time_zone="Mars/Base")) == {"user", "time_zone"}
    assert not save("account/add", user="ann", waiting_quota=10)
    assert set(save("account/add", user="ann")) == {"user"}
    assert not save(f"account/{ann.pk}/change", waiting_quota=2_000, time_zone="Asia/Tokyo")
    assert Account.objects.get().waiting_quota == 2_000
    assert audited()[-1] == "olga set the quota of ann to 2,000"


def test_a_token_is_shown_once_and_can_be_revoked(operator, act, save, ann, admin_user, audited):
    page = operator.post("/admin/shunter/token/add/", {"user": "ann", "name": "ci"})
    [secret] = re.findall(r">(shunter_[\w-]+)<", page.text)
    assert Token.user_of(secret) == ann
    assert "already" in str(save("token/add", user="ann", name="ci"))
    assert secret not in operator.get("/admin/shunter/token/").text + str(page.cookies)
    assert "Only a superuser" in str(save("token/add", user=admin_user.username, name="x"))
    act("token", "revoke", Token.objects.get())
    assert Token.user_of(secret) is None
    assert audited() == ["olga made the token ci for ann", "olga revoked the token ci of ann"]


def test_an_account_and_tokens_go_with_their_user(admin_client, ann):
    Account.objects.create(user=ann)
    Token.issue(ann, "ci")
    assert admin_client.post(f"/admin/auth/user/{ann.pk}/delete/", {"post": "yes"}).url
    assert (Account.objects.count(), Token.objects.count()) == (0, 0)


def test_a_user_has_their_own_quota_or_the_largest_of_their_groups(
    admin_client, save, ann, audited
):
    def page(address):
        text = admin_client.get(f"/admin/auth/{address}/change/").text
        quota, link = re.search(r'>([^<>]+) <a href="([^"]+)">Change the quota', text).groups()
        assert admin_client.get(link).status_code == 200
        return quota

    assert page(f"user/{ann.pk}") == "200,000 waiting jobs."
    for quota in (3, 2):
        group = ann.groups.create(name=f"team {quota}")
        assert page(f"group/{group.pk}") == "None."
        assert not save("groupquota/add", group=group.pk, waiting_quota=quota)
    assert audited()[-1] == "olga set the quota of the group team 2 to 2"
    assert page(f"user/{ann.pk}") == "3 waiting jobs."
    access.check_quota(ann, adding=3)
    with pytest.raises(Forbidden, match="more than 3 waiting"):
        access.check_quota(ann, adding=4)
    Account.objects.filter(user=ann).update(waiting_quota=1)
    assert page(f"user/{ann.pk}") == "1 waiting jobs."
