#!/usr/bin/env python3
"""Django's management commands: the same as `shunter manage`."""

from django.core.management import execute_from_command_line

from shunter_site.startup import setup_django

if __name__ == "__main__":
    setup_django()
    execute_from_command_line()
