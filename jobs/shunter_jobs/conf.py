"""Shunter's own settings: each from Django's settings, or else from the environment."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from shunter.errors import InvalidInput


def site_url() -> str:
    return str(_setting("SHUNTER_URL"))


def flower_url() -> str:
    return str(_setting("SHUNTER_FLOWER_URL"))


def alert_urls() -> list[str]:
    urls = _setting("SHUNTER_ALERT_URLS")
    return urls.split() if isinstance(urls, str) else list(urls)


def weight_function_path() -> str | None:
    """A team's own weight function is a setting, so that no form can name code to import."""
    return _setting("SHUNTER_WEIGHT_FUNCTION") or None


def weight_function() -> Callable[[Any], float]:
    path = weight_function_path()
    try:
        function: Callable[[Any], float] = import_string(path or "")
        if not callable(function):
            raise TypeError("it is no function")
    except (Exception, SystemExit) as error:
        cause = f"is {path!r}, which cannot be used: {error}" if path else "is not set"
        raise InvalidInput(
            f"SHUNTER_WEIGHT_FUNCTION {cause}. Set it to a function's dotted path."
        ) from None
    return function


def lost_after() -> float:
    given = _setting("SHUNTER_LOST_AFTER")
    with suppress(TypeError, ValueError):
        if 0.5 <= (seconds := float(20 if given == "" else given)) <= 3600:
            return seconds
    raise InvalidInput("SHUNTER_LOST_AFTER must be a number of seconds from 0.5 to 3600.")


def _setting(name: str) -> Any:
    value = getattr(settings, name, None)
    return os.environ.get(name, "").strip() if value is None else value
