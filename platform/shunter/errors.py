"""What can go wrong for a caller, and the two exceptions that steer a running job."""

from datetime import timedelta


class ShunterError(Exception):
    """Its message is one line that names the cause and the fix."""


class InvalidInput(ShunterError, ValueError):
    """The call or its input was wrong, and nothing was stored."""


class NotFound(ShunterError, LookupError):
    """There is no such thing, or it belongs to someone else."""


class Forbidden(ShunterError):
    """The caller is not signed in, lacks a permission or is past a quota."""


class Conflict(ShunterError):
    """The request is sound, but is at odds with what is stored."""


class Unavailable(ShunterError):
    """A server cannot be reached, or its address is not known."""


class JobFailed(ShunterError):
    """The job ended without a result."""

    def __init__(self, job_id: int, state: str, error: str, traceback: str = "") -> None:
        super().__init__(job_id, state, error, traceback)
        self.job_id = job_id
        self.state = state
        self.error = error
        self.traceback = traceback

    def __str__(self) -> str:
        return f"Job {self.job_id} ended as {self.state}: {self.error}"


class Retry(Exception):
    """Raise it in a job to run again later. It does not use up the job's `retries`."""

    def __init__(self, message: str = "", *, after: float | str | timedelta | None = None) -> None:
        super().__init__(message)
        self.after = after


class Fail(Exception):
    """Raise it in a job to fail for good, whatever retries are left."""
