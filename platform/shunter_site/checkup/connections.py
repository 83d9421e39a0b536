"""The settings, and whether RabbitMQ, the site and a worker answer on this machine."""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import amqp
import urllib3

from shunter.broker import topology
from shunter.broker.connection import Connection, connect, split_addresses
from shunter.errors import InvalidInput
from shunter.worker import liveness
from shunter_site.checkup.finding import Finding, failed, ok, skipped, warning

_PATIENCE = 5  # seconds
_ALARM_SECONDS = 0.5

Settings = dict[str, str]


def _settings(settings: Settings) -> Iterator[Finding]:
    if not settings.keys() & {"SHUNTER_DATABASE_URL", "SHUNTER_BROKER_URL", "SHUNTER_URL"}:
        yield failed(
            "No installation is set up here.",
            "Start one with `shunter up`. A worker needs SHUNTER_BROKER_URL, a client SHUNTER_URL.",
        )
        return
    of_site = ("SHUNTER_BROKER_URL", "SHUNTER_URL", "SHUNTER_SECRET_KEY")
    missing = [name for name in of_site if name not in settings]
    if missing and "SHUNTER_DATABASE_URL" in settings:
        yield warning(
            f"Not set: {', '.join(missing)}.",
            "The site needs SHUNTER_URL, the dispatcher SHUNTER_BROKER_URL, "
            "and both SHUNTER_SECRET_KEY.",
        )
    else:
        yield ok("The settings are well formed.")


def _broker(settings: Settings) -> Iterator[Finding]:
    if not (url := settings.get("SHUNTER_BROKER_URL")):
        yield skipped("SHUNTER_BROKER_URL is not set.")
        return
    try:
        findings = [_node(connect(address)) for address in split_addresses(url)]
    except InvalidInput as error:
        yield failed(str(error))
        return
    one_answers = any(finding.status == "ok" for finding in findings)
    for finding in findings:
        tolerable = one_answers and finding.status == "failed"
        yield warning(finding.message, finding.fix) if tolerable else finding


def _node(connection: Connection) -> Finding:
    where = f"RabbitMQ at {connection.host}"
    try:
        line = connection.transport.establish_connection()
    except (amqp.AccessRefused, amqp.NotAllowed) as error:
        return failed(
            f"{where} refuses this login: {error}",
            "Check the user, password and virtual host in SHUNTER_BROKER_URL.",
        )
    except ssl.SSLCertVerificationError as error:
        return failed(
            f"{where} has a certificate that is not accepted: {error.verify_message}",
            "Call it by the name in its certificate. For a private authority, add "
            "?cacertfile=PATH to SHUNTER_BROKER_URL.",
        )
    except (OSError, amqp.AMQPError) as error:
        return failed(
            f"{where} cannot be reached: {error}",
            "Start it, or check SHUNTER_BROKER_URL and the network. Accepted jobs are kept.",
        )
    if _is_blocked(line):
        return failed(
            f"{where} has a memory or disk alarm, and takes no messages.",
            "Free memory or disk on its machine, or raise its limits. Work then resumes by itself.",
        )
    return ok(f"{where} answers, version {line.server_properties.get('version')}.")


def _is_blocked(line: amqp.Connection) -> bool:
    """RabbitMQ tells only those who publish, so this publishes a message that is ignored."""
    reasons: list[str] = []
    line.on_blocked = reasons.append  # type: ignore[attr-defined]
    until = time.monotonic() + _ALARM_SECONDS
    with suppress(OSError, amqp.AMQPError):
        line.channel().basic_publish(amqp.Message(topology.PROBE), topology.UPDATES.name)
        while not reasons and (left := until - time.monotonic()) > 0:
            line.drain_events(timeout=left)
    with suppress(OSError, amqp.AMQPError):
        # A blocked connection would never hear its goodbye answered.
        (line.collect if reasons else line.close)()
    return bool(reasons)


def _site(settings: Settings) -> Iterator[Finding]:
    if not (url := settings.get("SHUNTER_URL")):
        yield skipped("SHUNTER_URL is not set.")
        return
    where = f"The site at {urlsplit(url).netloc.rpartition('@')[2]}"
    try:
        answer = urllib3.request(
            "GET", f"{url.rstrip('/')}/healthz", timeout=3 * _PATIENCE, retries=False
        )
        health = answer.json()
        yield ok(f"{where} answers.") if health["ok"] else failed(f"{where}: {health['message']}")
    except urllib3.exceptions.HTTPError:
        yield failed(f"{where} does not answer.", "Run `shunter web`, or check SHUNTER_URL.")
    except (ValueError, LookupError, TypeError):
        yield failed(
            f"{where} answers with status {answer.status}, but not as Shunter does.",
            "Check SHUNTER_URL, and any proxy in front of the site.",
        )


def _worker(_: Settings) -> Iterator[Finding]:
    if (age := liveness.age()) is None:
        yield skipped("No worker with this SHUNTER_HOME has joined a dispatcher.")
    elif age > liveness.STALE_SECONDS:
        yield failed(
            f"The worker on this machine has been unable to take work for {age:.0f} seconds.",
            "Its log says whether RabbitMQ or the dispatcher is away. If neither is, restart it.",
        )
    else:
        yield ok("The worker on this machine can take work.")


CHECKS: dict[str, Callable[[Settings], Iterator[Finding]]] = {
    "settings": _settings,
    "broker": _broker,
    "site": _site,
    "worker": _worker,
}
