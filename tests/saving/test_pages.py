import pytest
from django.urls import reverse

from shunter_jobs.models import Checkpoint, Job
from shunter_jobs.services import control, submission
from tests.dispatcher.stepping import jobs


@pytest.mark.django_db
@pytest.mark.parametrize(("button", "left"), [({}, 1), ({"start_over": "yes"}, 0)])
def test_a_retry_offers_to_start_over(admin_client, button, left):
    id = submission.submit(jobs(), None)
    control.cancel(job := Job.objects.filter(id=id), None)
    job.update(saved_seconds=5)
    Checkpoint.objects.create(job_id=id, value=1, attempt=1, serial=1)
    assert "Start over" in admin_client.get(reverse("shunter:job", args=[id])).text
    retry = f"{reverse('shunter:retry')}?ids={id}"
    assert 'name="start_over"' in admin_client.get(retry).text
    admin_client.post(retry, {"newest": id, **button})
    assert (job.get().state, Checkpoint.objects.count()) == ("new", left)
