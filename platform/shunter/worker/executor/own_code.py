"""Tells a project's own modules from the libraries that they use."""

import sysconfig
from collections.abc import Mapping
from typing import Any

from shunter.sdk.definition import JobType

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class OwnCode:
    def __init__(self, types: Mapping[str, JobType[..., Any]]) -> None:
        # The project may itself be installed among the libraries.
        homes = (*types, *(each.function.__module__ or "" for each in types.values()))
        self._packages = {home.partition(".")[0] for home in homes}

    def has(self, module_globals: Mapping[str, Any]) -> bool:
        if str(module_globals.get("__name__")).partition(".")[0] in self._packages:
            return True
        file = module_globals.get("__file__")
        return isinstance(file, str) and not (
            file.startswith(_STANDARD_LIBRARY) or "-packages/" in file
        )
