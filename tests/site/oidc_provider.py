"""A real OpenID Connect provider, Django OAuth Toolkit. Its arguments: FOLDER PORT REDIRECT_URI.

Whoever comes is signed in as the person whose claims are in FOLDER/claims.json.
"""

import json
import sys
from pathlib import Path
from wsgiref.simple_server import make_server

import django
from django.conf import settings
from jwcrypto.jwk import JWK

folder, port, redirect_uri = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
settings.configure(
    SECRET_KEY="only-for-tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    MIDDLEWARE=[f"{__name__}.signed_in"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "db"}},
    OAUTH2_PROVIDER={
        "OIDC_ENABLED": True,
        "OIDC_RSA_PRIVATE_KEY": JWK.generate(kty="RSA").export_to_pem(True, None).decode(),
        "OAUTH2_VALIDATOR_CLASS": f"{__name__}.Validator",
        "SCOPES": {name: name for name in ("openid", "email", "profile", "groups")},
    },
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.urls import include, path  # noqa: E402
from oauth2_provider.models import Application  # noqa: E402
from oauth2_provider.oauth2_validators import OAuth2Validator  # noqa: E402


def claims():
    return json.loads((folder / "claims.json").read_text())


def signed_in(get_response):
    def respond(request):
        request.user, _ = User.objects.get_or_create(username="anyone")
        return get_response(request)

    return respond


class Validator(OAuth2Validator):
    oidc_claim_scope = OAuth2Validator.oidc_claim_scope | {"groups": "groups", "nbf": "openid"}

    def get_additional_claims(self, request):
        return claims()


urlpatterns = [path("", include("oauth2_provider.urls"))]
call_command("migrate", verbosity=0)
Application.objects.create(
    client_id="shunter",
    client_secret="only-for-tests",
    hash_client_secret=False,
    client_type="confidential",
    authorization_grant_type="authorization-code",
    algorithm="RS256",
    redirect_uris=redirect_uri,
    skip_authorization=True,
)
make_server("127.0.0.1", port, get_wsgi_application()).serve_forever()
