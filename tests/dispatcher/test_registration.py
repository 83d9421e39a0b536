"""What the dispatcher takes a new worker's word for."""

import pytest

from shunter.protocol.wire import Hello, Resources, Status, Update
from shunter_jobs.dispatcher.registration import register


@pytest.mark.django_db
@pytest.mark.parametrize(("by_group_login", "groups"), [(False, ["a", "b"]), (True, ["a"])])
def test_a_groups_own_login_reaches_no_other_group(by_group_login, groups):
    has = Resources(1, 2**32)
    hello = Hello(
        name="x", host="", release="", slots=1, capacity=has, types=[], other_groups=["b"]
    )
    said = {"hello": hello, "status": Status(listening=True), "by_group_login": by_group_login}
    assert register(Update(worker="x", group="a", number=1, **said)).groups == groups
