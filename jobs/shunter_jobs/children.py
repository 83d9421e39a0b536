"""Jobs that a job submitted. They are stored with its success, so they exist once or not at all."""

from shunter.spec import Child
from shunter_jobs import submission
from shunter_jobs.models import Batch, Job


def submit(parent_id: int, children: list[Child]) -> None:
    owner = Job.objects.select_related("owner").only("owner").get(id=parent_id).owner
    for child in children:
        if child.batch:
            batch = Batch(owner=owner, name=child.submission.type)
            submission.submit_batch([child.submission], batch, parent=parent_id)
        else:
            submission.submit(child.submission, owner, parent=parent_id)
