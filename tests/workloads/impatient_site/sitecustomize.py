"""With this folder on PYTHONPATH, the site waits one second for a client that stalls."""

import django

_setup = django.setup


def setup(*args, **options):
    _setup(*args, **options)
    from shunter_site import stalls

    stalls.SECONDS = 1


django.setup = setup
