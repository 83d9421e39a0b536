"""Starting Django in a process of the site."""

import os

import django

from shunter import logs


def setup_django() -> None:
    # Not setdefault: the shell may be set up for the user's own Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "shunter_site.settings"
    logs.configure()
    django.setup()
