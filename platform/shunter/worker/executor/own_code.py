"""Tells a project's own modules from the libraries that they use."""

import gc
import logging
import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from shunter.sdk.definition import JobType

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LEAD_EVERYWHERE = (ModuleType, FrameType, logging.Logger)
_MOST_SEARCHED = 5_000  # objects


class OwnCode:
    def __init__(self, types: Mapping[str, JobType[..., Any]]) -> None:
        # The project may itself be installed among the libraries.
        homes = (*types, *(each.function.__module__ or "" for each in types.values()))
        self._packages = {home.partition(".")[0] for home in homes}

    def has(self, module_globals: Mapping[str, Any]) -> bool:
        package = str(module_globals.get("__name__")).partition(".")[0]
        if package in self._packages or package == "shunter":
            return package != "shunter"
        file = module_globals.get("__file__")
        return isinstance(file, str) and not (
            file.startswith(_STANDARD_LIBRARY) or "-packages/" in file
        )

    def is_reached_from(self, objects: list[Any]) -> bool:
        """Whether they hold one of its functions or classes, or too much to search."""
        seen: dict[int, object] = {}
        while objects and len(seen) < _MOST_SEARCHED:
            if id(each := objects.pop()) in seen or not gc.is_tracked(each):
                continue
            seen[id(each)] = each
            if type(each) is FunctionType:
                if self.has(each.__globals__):
                    return True
                objects += each.__closure__, each.__defaults__
            elif issubclass(type(each), type):  # An instance refers to its class.
                if self.has(getattr(sys.modules.get(each.__module__), "__dict__", {})):
                    return True
            elif not issubclass(type(each), _LEAD_EVERYWHERE):
                objects += gc.get_referents(each)
        return bool(objects)
