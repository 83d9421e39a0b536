from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends.db import SessionStore
from django.urls import include, path
from django.views.generic import RedirectView

from shunter_jobs.web.pages import errors
from shunter_site.user_admin import GroupAdmin, UserAdmin

admin.site.site_header = admin.site.site_title = "Shunter"
admin.site.unregister([Group, User])
admin.site.register(Group, GroupAdmin)
admin.site.register(User, UserAdmin)

# Django leaves expired sessions to a cron job, which this site does not have.
user_logged_in.connect(lambda **_: SessionStore.clear_expired(), weak=False)

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.server_error

urlpatterns = [
    # The admin's own login has no throttle.
    path("admin/login/", RedirectView.as_view(pattern_name="shunter:login", query_string=True)),
    path("admin/", admin.site.urls),
    path("", include("shunter_jobs.urls")),
]

if settings.SHUNTER_OIDC_URL:
    from shunter_site.oidc import views

    urlpatterns += [
        path("oidc/", views.start, name="shunter_oidc"),
        path("oidc/callback/", views.finish, name="oidc_finish"),
    ]
