"""Where an installation's settings come from: the environment, else the local `shunter up`."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from shunter.errors import InvalidInput, Unavailable

SETTINGS_FILE = "settings.json"  # `shunter up` keeps it locked while it runs
SITE_SETTINGS = "shunter_site.settings"

_MEANINGS = {
    "SHUNTER_URL": "the site's address",
    "SHUNTER_TOKEN": "an API token of the site at SHUNTER_URL",
    "SHUNTER_DATABASE_URL": "the postgresql:// address of the database",
    "SHUNTER_BROKER_URL": "the amqp:// address of RabbitMQ",
    "SHUNTER_SECRET_KEY": "a long random string",
    "SHUNTER_FLOWER_URL": "Flower's address, as http://user:password@127.0.0.1:5555",
    "SHUNTER_EMAIL_URL": "the mail server's address, as smtp://user:password@host:587",
    "SHUNTER_OIDC_URL": "the OpenID Connect provider's issuer, as https://login.example.com",
    "SHUNTER_OIDC_CLIENT_ID": "the client id that the provider gave this site",
    "SHUNTER_OIDC_CLIENT_SECRET": "the client secret that the provider gave this site",
}
_SCHEMES = {
    "SHUNTER_URL": ("https", "http"),
    "SHUNTER_DATABASE_URL": ("postgresql", "postgres"),
    "SHUNTER_BROKER_URL": ("amqp", "amqps"),
    "SHUNTER_FLOWER_URL": ("http",),
    "SHUNTER_EMAIL_URL": ("smtp", "smtps"),
    "SHUNTER_OIDC_URL": ("https", "http"),
}


def home() -> Path:
    """The folder where `shunter up` keeps its data."""
    chosen = os.environ.get("SHUNTER_HOME") or platformdirs.user_data_dir("shunter")
    return Path(chosen).expanduser().absolute()


def names_django_project() -> bool:
    return os.environ.get("DJANGO_SETTINGS_MODULE", "") not in ("", SITE_SETTINGS)


def settings() -> dict[str, str]:
    """Every setting that has a value."""
    return {name: value for name in _MEANINGS if (value := setting(name))}


def setting(name: str) -> str | None:
    if value := os.environ.get(name, "").strip():
        if name == "SHUNTER_BROKER_URL":  # it may name several nodes of a cluster
            return ";".join(
                _checked_address(name, each.strip()) for each in value.strip(";").split(";")
            )
        return _checked_address(name, value) if name in _SCHEMES else value
    if name == "SHUNTER_TOKEN" and not (_means_local_site() and _is_up()):
        # The operator's token goes to no other site, not even one on a stopped instance's port.
        return None
    return saved_settings(home()).get(name)


def require(name: str) -> str:
    if value := setting(name):
        return value
    if name == "SHUNTER_TOKEN" and _means_local_site():
        raise Unavailable(f"The Shunter in {home()} is not running. Start it with `shunter up`.")
    fix = f"Set it to {_MEANINGS[name]}"
    if not os.environ.get("SHUNTER_URL"):
        fix += ", or start a local instance with `shunter up`"
    raise Unavailable(f"{name} is not set. {fix}.")


def saved_settings(folder: Path) -> dict[str, str]:
    """What the last `shunter up` in this folder wrote."""
    path = folder / SETTINGS_FILE
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise Unavailable(
            f"Cannot read {path}: {error.strerror}. Set SHUNTER_HOME to a folder of your own."
        ) from None
    except (TypeError, ValueError):
        raise Unavailable(f"{path} is damaged. Delete it and run `shunter up` again.") from None


def _means_local_site() -> bool:
    local = saved_settings(home()).get("SHUNTER_URL")
    return bool(local) and os.environ.get("SHUNTER_URL", "").strip().rstrip("/") in ("", local)


def _is_up() -> bool:
    import fcntl  # Windows has none, and no local instance either.

    with (home() / SETTINGS_FILE).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _checked_address(name: str, value: str) -> str:
    with suppress(ValueError):
        # Postgres's address may list several hosts, or name a socket in its query instead.
        is_postgres = name == "SHUNTER_DATABASE_URL"
        scheme, separator, rest = value.partition("://")
        hosts = re.split("[/?#]", rest)[0].rpartition("@")[2].split(",", -1 if is_postgres else 0)
        addresses = [urlsplit(f"//{host}") for host in hosts]
        usable = all((each.hostname or is_postgres) and each.port != 0 for each in addresses)
        if separator and scheme.lower() in _SCHEMES[name] and usable:
            return value
    # The value stays out of the message, as it may hold a password.
    form = " or ".join(f"{scheme}://HOST[:PORT]" for scheme in _SCHEMES[name])
    raise InvalidInput(
        f"{name} is not an address like {form}. Percent-encode any / ? # @ in a password."
    )


def through_django(modules: Sequence[str]) -> list[str]:
    """The module to load in their place, which starts the project before it imports them."""
    os.environ["SHUNTER_MODULES"] = " ".join(modules)
    return ["shunter_jobs.contrib.loading"]
