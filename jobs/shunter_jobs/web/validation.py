"""Shunter's own checks, used in Django's forms."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ValidationError

from shunter.errors import ShunterError


@contextmanager
def as_form_error() -> Iterator[None]:
    try:
        yield
    except ShunterError as error:
        raise ValidationError(str(error)) from None
