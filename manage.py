#!/usr/bin/env python3
"""Django's management commands: the same as `shunter manage`."""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shunter_site.settings")
    execute_from_command_line()
