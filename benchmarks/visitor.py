"""Someone who uses the pages, over HTTP."""

import re
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

_HIDDEN = re.compile(r'<input type="hidden" name="([^"]+)" value="([^"]*)"')


class Visitor:
    """Signed in, and with a token for the API. A status of 400 or more raises."""

    def __init__(self, site, username, staff=False):
        self._url = site.url
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        self._opener.addheaders = [("Authorization", f"Bearer {site.token_for(username, staff)}")]
        self.fill_in("/login/", {"username": username, "password": site.password})

    def get(self, path):
        return self._open(Request(self._url + path))

    def fill_in(self, path, fields):
        """Open the form at `path`, send it, and follow where it leads."""
        hidden = dict(_HIDDEN.findall(self.get(path)))
        return self._open(Request(self._url + path, urlencode(hidden | fields).encode()))

    def _open(self, request):
        with self._opener.open(request, timeout=600) as response:
            if "/login/" in response.url and (request.data or "/login/" not in request.full_url):
                raise PermissionError(f"{request.full_url} led to the sign-in page.")
            return response.read().decode(errors="replace")
