import io

import pytest
from django.contrib.auth.models import User

from shunter_jobs.services import job_types
from shunter_jobs.services.uploads import accepting
from shunter_jobs.services.uploads.checking import check
from shunter_jobs.services.uploads.contents import Choices
from tests.workloads import filed


@pytest.fixture
def user(db):
    job_types.register([filed.product.spec, filed.place.spec, filed.secret.spec])
    return User.objects.create(username="user")


@pytest.fixture
def checked(user):
    """A context manager that checks a file's content as `user`."""

    def open_file(content, name="jobs.csv", type="filed.product", **choices):
        data = content.encode() if isinstance(content, str) else content
        return check(io.BytesIO(data), name, user, Choices(type, **choices))

    return open_file


@pytest.fixture
def read(checked):
    def report_on(*arguments, **choices):
        with checked(*arguments, **choices) as file:
            return file.report

    return report_on


@pytest.fixture
def args(read):
    """The arguments of a file's first jobs. The file must have no problem."""

    def of(*arguments, **choices):
        report = read(*arguments, **choices)
        assert report.problems == []
        return [sample.args for sample in report.samples]

    return of


@pytest.fixture
def accept(checked, user):
    def submit(content, skip_bad=False, again="", **choices):
        with checked(content, **choices) as file:
            return accepting.accept(file, user, skip_bad=skip_bad, again=again)

    return submit


@pytest.fixture(autouse=True)
def encrypted(settings):
    """As in a project of the user's own. Tests with a real site cover plain files."""
    del settings.SHUNTER_STORAGE_IS_PRIVATE
