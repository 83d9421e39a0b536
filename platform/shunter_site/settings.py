"""Django's settings, all derived from a few SHUNTER_* variables.

The module loads with none of them set, so that tools such as `makemigrations` need no servers.
Each command asks for the ones it cannot do without.
"""

import os
import secrets
from importlib.util import find_spec
from urllib.parse import parse_qs, unquote, urlsplit
from zoneinfo import ZoneInfo

import django
from django.conf import global_settings

from shunter import instance
from shunter.errors import InvalidInput
from shunter_site import database
from shunter_site.extras import install_command


def _require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InvalidInput(f"The settings need the {extra} extra. Run `{install_command(extra)}`.")


SHUNTER_URL = (instance.setting("SHUNTER_URL") or "http://127.0.0.1:8000").rstrip("/")
SHUNTER_BROKER_URL = instance.setting("SHUNTER_BROKER_URL")
SHUNTER_FLOWER_URL = instance.setting("SHUNTER_FLOWER_URL")
SHUNTER_EMAIL_URL = instance.setting("SHUNTER_EMAIL_URL")

DEBUG = False
SECRET_KEY = instance.setting("SHUNTER_SECRET_KEY") or secrets.token_urlsafe(50)
ROOT_URLCONF = "shunter_site.urls"
SILENCED_SYSTEM_CHECKS: list[str] = []
LOGGING_CONFIG = None  # Every process calls shunter.logs.configure().

INSTALLED_APPS = [
    "shunter_jobs",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "ninja",
]

MIDDLEWARE = [
    "shunter_site.middleware.answer_probes",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Database

# An empty address would reach whichever Postgres this machine runs. This one reaches none, and
# the error shows why.
_NO_DATABASE = "postgresql://%2FSHUNTER_DATABASE_URL-is-not-set/shunter"
_database_url = instance.setting("SHUNTER_DATABASE_URL") or _NO_DATABASE
DATABASES = {"default": database.settings_for(_database_url)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

USE_TZ = True
TIME_ZONE = os.environ.get("SHUNTER_TIME_ZONE") or "UTC"
try:
    ZoneInfo(TIME_ZONE)
except (LookupError, OSError, ValueError):
    raise InvalidInput(
        f"SHUNTER_TIME_ZONE is {TIME_ZONE!r}, which is not a zone's name such as Europe/Paris."
    ) from None

# Files

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Serve from the installed packages, with no collectstatic step.
MEDIA_ROOT = instance.home() / "files"
SHUNTER_STORAGE_IS_PRIVATE = True
if _storage := os.environ.get("SHUNTER_STORAGE_URL"):
    _bucket = urlsplit(_storage)
    if _bucket.scheme != "s3" or not _bucket.netloc or "@" in _bucket.netloc or _bucket.query:
        raise InvalidInput(
            "SHUNTER_STORAGE_URL is not an address like s3://BUCKET/FOLDER. "
            "The login and the server go in the AWS_* variables."
        )
    _require_extra("s3", "storages", "boto3")
    _place = {"bucket_name": _bucket.netloc, "location": _bucket.path.strip("/")}
    STORAGES = global_settings.STORAGES | {
        "default": {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": _place}
    }
FILE_UPLOAD_HANDLERS = [
    "shunter_jobs.web.pages.file_fields.SizeGuard",
    *global_settings.FILE_UPLOAD_HANDLERS,
]
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700

# Signing in

LOGIN_URL = "shunter:login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = LOGIN_URL
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{check}Validator"}
    for check in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]

SHUNTER_OIDC_URL = instance.setting("SHUNTER_OIDC_URL")
if SHUNTER_OIDC_URL:
    _require_extra("oidc", "authlib")
    SHUNTER_OIDC_CLIENT_ID = instance.require("SHUNTER_OIDC_CLIENT_ID")
    SHUNTER_OIDC_CLIENT_SECRET = instance.require("SHUNTER_OIDC_CLIENT_SECRET")
    SHUNTER_OIDC_STAFF_GROUP = os.environ.get("SHUNTER_OIDC_STAFF_GROUP")
    INSTALLED_APPS += ["shunter_site.oidc"]

_site = urlsplit(SHUNTER_URL)
ALLOWED_HOSTS = [_site.hostname or "", "localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS += os.environ.get("SHUNTER_ALLOWED_HOSTS", "").replace(",", " ").split()
CSRF_FAILURE_VIEW = "shunter_jobs.web.pages.errors.stale_form"
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"]
# Browsers share cookies between ports, so instances side by side would sign each other out.
SESSION_COOKIE_NAME = f"shunter_session{_site.port or ''}"

if _site.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    # Nearby workers come from behind the proxy.
    SECURE_REDIRECT_EXEMPT = [r"^api/v1/attempts/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # HSTS for subdomains, and its preloading, would bind other sites than this one.
    SILENCED_SYSTEM_CHECKS += ["security.W005", "security.W021"]

# Email

_backend, _options = "django.core.mail.backends.dummy.EmailBackend", {}
if SHUNTER_EMAIL_URL:
    _mail = urlsplit(SHUNTER_EMAIL_URL)
    _ssl = _mail.scheme == "smtps"
    _tls = bool(_mail.password) and not _ssl
    _backend = "django.core.mail.backends.smtp.EmailBackend"
    _options = {
        "host": _mail.hostname,
        "port": _mail.port or (465 if _ssl else 587 if _tls else 25),
        "username": unquote(_mail.username or ""),
        "password": unquote(_mail.password or ""),
        "use_ssl": _ssl,
        "use_tls": _tls,
        "timeout": 10,
    }
    _query = parse_qs(_mail.query.replace("+", "%2B"))  # In an address, a plus is no space.
    DEFAULT_FROM_EMAIL = _query.get("from", [f"shunter@{_site.hostname}"])[0]

if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": _backend, "OPTIONS": _options}}
    SILENCED_SYSTEM_CHECKS += ["mail.E001"]  # Email is optional.
else:
    EMAIL_BACKEND = _backend
    _renamed = {"username": "host_user", "password": "host_password"}
    vars().update({f"EMAIL_{_renamed.get(n, n).upper()}": value for n, value in _options.items()})
