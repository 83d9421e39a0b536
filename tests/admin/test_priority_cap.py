import pytest
from django.contrib.auth import get_user_model
from msgspec import Raw

from shunter.errors import Forbidden
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter_jobs.queries import access
from shunter_jobs.services.submission.preparation import Preparation

pytestmark = pytest.mark.django_db


def test_an_operator_caps_the_priority_of_a_group_or_a_user(save, audited):
    def ann():
        return get_user_model().objects.get_or_create(username="ann")[0]

    assert access.priority_cap(ann()) == 10
    for cap in (6, 2):
        group = ann().groups.create(name=f"team {cap}")
        assert not save("groupquota/add", group=group.pk, priority_cap=cap)
    assert audited()[-1] == "olga set the priority cap of the group team 2 to 2"
    access.check_options(ann(), Options(priority=6), Options())
    with pytest.raises(Forbidden, match="priority of 6 at most"):
        access.check_options(ann(), Options(priority=7), Options())

    assert save("account/add", user="ann", priority_cap=11)
    assert not save("account/add", user="ann", priority_cap=3)
    spec = TypeSpec(name="t", schema={}, defaults=Options(priority=9))
    submission = Submission(type="t", arguments=[Raw(b"{}")], spec=spec)
    (child,) = Preparation(ann(), from_code=True).rows(submission)
    assert child.priority == 3
