"""The site's own mail settings, against a server that insists on STARTTLS and a login."""

import ssl
from email import message_from_bytes
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from shunter_site.local.ports import LOOPBACK, free_port
from tests.deployment import certificates

SEND = """
from shunter_site.startup import setup_django; setup_django()
from django.contrib.auth.models import User
from django.db.models.functions import Now
from shunter_jobs.maintenance import destinations
from shunter_jobs.models import Notice
from shunter_jobs.services.notifications import emails

user, _ = User.objects.get_or_create(username="zoe", email="zoe@example.com", is_staff=True)
Notice.objects.update_or_create(owner=user, job_id=1, title="A job", defaults={"email_at": Now()})
emails.send_due()
destinations.current()["email"]("An alert", "Zoë")
"""


@pytest.fixture
def server(tmp_path):
    authority = certificates.issue(tmp_path, LOOPBACK)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    found = SimpleNamespace(authority=authority, port=free_port(), logins=[], received=[])

    def authenticate(_server, _session, _envelope, _mechanism, given):
        found.logins.append(given)
        return AuthResult(success=given == (b"jobs@example.com", b"p@ss/word"), handled=False)

    async def receive(_server, _session, envelope):
        subject = message_from_bytes(envelope.content)["Subject"]
        found.received.append((envelope.mail_from, *envelope.rcpt_tos, subject))
        return "250 OK"

    controller = Controller(
        SimpleNamespace(handle_DATA=receive),
        hostname=LOOPBACK,
        port=found.port,
        tls_context=tls,
        require_starttls=True,
        auth_required=True,
        authenticator=authenticate,
    )
    controller.start()
    yield found
    controller.stop()


def test_mail_goes_out_only_over_trusted_tls_and_with_the_right_login(fresh_installation, server):
    def send(password, trusted=server.authority):
        url = f"smtp://jobs%40example.com:{password}@{LOOPBACK}:{server.port}?from=jobs@example.com"
        env = {"SHUNTER_EMAIL_URL": url, "SSL_CERT_FILE": trusted}
        finished = fresh_installation.python("-c", SEND, env=env)
        assert finished.returncode == 0, finished.stderr
        return finished.stderr

    def unsent():
        return fresh_installation.sql("SELECT id FROM shunter_notice WHERE email_at IS NOT NULL")

    assert "CERTIFICATE_VERIFY_FAILED" in send("p%40ss%2Fword", trusted=None)
    assert server.logins == []
    log = send("a-wrong-one")
    assert ("credentials invalid" in log, "a-wrong-one" in log) == (True, False)
    assert (server.received, len(unsent())) == ([], 1)

    send("p%40ss%2Fword")
    assert server.received == [
        ("jobs@example.com", "zoe@example.com", subject) for subject in ("A job", "An alert")
    ]
    assert unsent() == []
