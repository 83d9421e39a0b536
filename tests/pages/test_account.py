from shunter_jobs.models import Account, AuditRecord, Token


def test_a_token_is_shown_once_and_works_until_revoked(owner):
    secret = owner.post("/account/tokens/", {"name": "laptop"}).context["secret"]
    assert secret not in owner.get("/account/").text
    assert Token.user_of(secret) == owner.user
    owner.post(f"/account/tokens/{Token.objects.get().pk}/revoke/")
    assert Token.user_of(secret) is None
    assert [str(each) for each in AuditRecord.objects.order_by("id")] == [
        "owner made the token 'laptop'",
        "owner revoked the token 'laptop'",
    ]


def test_an_unknown_zone_is_refused(owner):
    assert "valid choice" in owner.post("/account/", {"time_zone": "Mars/Olympus"}).text
    assert not Account.objects.exists()


def test_a_zone_that_this_host_lacks_gives_way_to_the_sites(owner):
    Account.objects.create(user=owner.user, time_zone="Mars/Olympus")
    assert owner.get("/account/").status_code == 200


def test_a_reload_makes_no_second_token(owner):
    owner.post("/account/tokens/", {"name": "laptop"})
    assert "cannot be shown again" in owner.post("/account/tokens/", {"name": "laptop"}).text
    assert Token.objects.count() == 1
