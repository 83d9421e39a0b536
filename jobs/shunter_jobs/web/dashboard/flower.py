"""Shows Flower to staff. Only requests that read get through, without the site's cookies."""

from urllib.parse import quote, unquote, urlsplit

import urllib3
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt

from shunter.errors import Forbidden
from shunter_jobs import conf
from shunter_jobs.web.pages.decorators import staff_page

_TASK_LIST = "tasks/datatable"  # which Flower's page reads with a POST
_PASSED_BACK = ("Content-Type", "Location")

_pool = urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(connect=2, read=15), maxsize=8)


@csrf_exempt
def flower(request: HttpRequest, path: str = "") -> HttpResponse:
    query = request.META.get("QUERY_STRING", "")
    if request.method == "POST" and path == _TASK_LIST:
        # It carries no CSRF token and changes nothing, so it is treated as the GET that it is.
        request.method, query = "GET", request.POST.urlencode()
    return _forward(request, path=path, query=query)  # type: ignore[return-value]


@staff_page
def _forward(request: HttpRequest, path: str, query: str) -> HttpResponse:
    if request.method not in ("GET", "HEAD"):
        raise Forbidden("Flower only shows. Cancel jobs and drain workers in the admin.")
    if path == "broker":
        messages.info(
            request, "Jobs wait in Postgres, not in the broker. Queues shows the backlog."
        )
        return redirect(f"{reverse('shunter:dashboard')}#backlog")
    address = urlsplit(conf.flower_url())
    if not address.hostname:
        return _unavailable(request, configured=False)
    login = unquote(f"{address.username}:{address.password}")
    try:
        answer = _pool.request(
            "GET",
            f"http://{address.netloc.rpartition('@')[2]}{reverse('shunter:flower')}{quote(path)}?{query}",
            headers=urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8"),
            redirect=False,
        )
    except urllib3.exceptions.HTTPError:
        return _unavailable(request, configured=True)
    if answer.status == 401:
        return _unavailable(request, configured=True, refused=True)
    headers = {name: answer.headers[name] for name in _PASSED_BACK if name in answer.headers}
    return HttpResponse(answer.data, status=answer.status, headers=headers)


def _unavailable(request: HttpRequest, **context: bool) -> HttpResponse:
    return render(request, "shunter/monitoring/no_flower.html", context, status=503)
