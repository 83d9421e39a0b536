"""The whole site. A project includes it under any prefix."""

from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import TemplateView

from shunter_jobs.api import api
from shunter_jobs.pages import frame
from shunter_jobs.pages.decorators import page

app_name = "shunter"

_plain = page(TemplateView.as_view(template_name="shunter/base.html"))

urlpatterns = [
    path("", _plain, name="jobs"),
    path("jobs/<int:id>/", _plain, name="job"),
    path("batches/", _plain, name="batches"),
    path("batches/<int:id>/", _plain, name="batch"),
    path("submit/", _plain, name="types"),
    path("notifications/", _plain, name="notifications"),
    path("account/", _plain, name="account"),
    path("login/", LoginView.as_view(template_name="shunter/account/login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("status/", frame.status, name="status"),
    path("htmx.js", frame.htmx, name="htmx"),
    path("api/v1/", api.urls),
    path("", include("shunter_jobs.uploads.urls")),
]
