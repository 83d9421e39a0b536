"""Starting Django: with the site's settings, or with those of a project that installs Shunter."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import django

from shunter import instance, logs


def setup_django() -> None:
    # Not setdefault: the shell may be set up for the user's own Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = instance.SITE_SETTINGS
    if os.environ.get("SHUNTER_WEIGHT_FUNCTION"):
        sys.path.append(str(Path.cwd()))
    logs.configure()
    django.setup()


def in_host_project() -> bool:
    """Whether DJANGO_SETTINGS_MODULE names a project that installs Shunter."""
    if not instance.names_django_project():
        return False
    from shunter_jobs.contrib import project

    if not project.has_app():
        start_again(DJANGO_SETTINGS_MODULE="")  # A process can read only one project's settings.
    return True


def setup_installation() -> None:
    """Start Django on the database that holds the jobs: the host project's, else the site's."""
    if in_host_project():
        django.setup()
    else:
        setup_django()


def start_again(**changes: str) -> NoReturn:
    """Replace this process with the same command, in a changed environment."""
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | changes)
