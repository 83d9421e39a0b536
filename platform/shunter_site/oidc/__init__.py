"""Signing in through OpenID Connect: an app that the site installs once SHUNTER_OIDC_URL is set."""
