"""Starting Django in a process of the site."""

import os
import sys
from pathlib import Path

import django

from shunter import logs


def setup_django() -> None:
    # Not setdefault: the shell may be set up for the user's own Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "shunter_site.settings"
    if os.environ.get("SHUNTER_WEIGHT_FUNCTION"):
        sys.path.append(str(Path.cwd()))
    logs.configure()
    django.setup()
