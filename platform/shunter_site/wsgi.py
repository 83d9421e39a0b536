"""The site, for `shunter web` or any other WSGI server."""

import logging

from shunter import instance
from shunter_site import settings
from shunter_site.startup import setup_django

instance.require("SHUNTER_SECRET_KEY")

# Thousands of threads may be in long polls, so they share a few connections.
settings.DATABASES["default"]["ENGINE"] = "shunter_site.pooled_postgres"
settings.DATABASES["default"]["OPTIONS"]["pool"] = {
    "min_size": 2,
    "max_size": 20,
    "timeout": 2,
    # Give up early, or the pool would still be backing off long after Postgres is back.
    "reconnect_timeout": 2,
}

setup_django()
# A refused request is the caller's business, and the caller has been told.
logging.getLogger("django.request").setLevel(logging.ERROR)
logging.getLogger("django.security.DisallowedHost").setLevel(logging.CRITICAL)

# These need Django set up.
from shunter_jobs.monitoring import watchdog  # noqa: E402
from shunter_site.handler import Handler  # noqa: E402

application = Handler()
watchdog.start()
