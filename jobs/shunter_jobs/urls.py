"""The whole site. A project includes it under any prefix."""

from django.urls import path

from shunter_jobs.web.api import api
from shunter_jobs.web.dashboard import flower, overview, probes, what_if
from shunter_jobs.web.pages import (
    account,
    actions,
    batches,
    frame,
    jobs,
    signing_in,
    steps,
    submit,
    upload,
    upload_preview,
)
from shunter_jobs.web.pages.downloads import download

app_name = "shunter"

urlpatterns = [
    path("", jobs.job_list, name="jobs"),
    path("jobs/<int:id>/", jobs.job, name="job"),
    path("jobs/<int:id>/log/<int:attempt>/", jobs.log, name="log"),
    path("jobs/<int:id>/result/", jobs.result, name="result"),
    path("jobs/<int:id>/answer/<int:step>/", steps.answer, name="answer"),
    path("jobs/cancel/", actions.cancel, name="cancel"),
    path("jobs/retry/", actions.retry, name="retry"),
    path("jobs/change/", actions.change, name="change"),
    path("files/<str:id>/", download, name="file"),
    path("batches/", batches.batch_list, name="batches"),
    path("batches/<int:id>/", batches.batch, name="batch"),
    path("submit/", submit.types, name="types"),
    path("submit/<path:name>/", submit.submit, name="submit"),
    path("notifications/", account.notifications, name="notifications"),
    path("account/", account.account, name="account"),
    path("account/tokens/", account.make_token, name="make_token"),
    path("account/tokens/<int:id>/revoke/", account.revoke_token, name="revoke_token"),
    path("account/password/", signing_in.password_change, name="password_change"),
    path("login/", signing_in.login, name="login"),
    path("logout/", signing_in.logout, name="logout"),
    path("reset/", signing_in.password_reset, name="password_reset"),
    path("reset/<uidb64>/<token>/", signing_in.password_set, name="password_set"),
    path("status/", frame.status, name="status"),
    path("htmx.js", frame.htmx, name="htmx"),
    path("api/v1/", api.urls),
    path("upload/", upload.upload, name="upload"),
    path("upload/template/", upload.template, name="upload-template"),
    path("upload/<uuid:id>/", upload_preview.preview, name="upload-preview"),
    path("batches/<int:id>/export.<slug:format>", upload.export_batch, name="export"),
    path("dashboard/", overview.dashboard, name="dashboard"),
    path("dashboard/what-if/", what_if.what_if, name="what_if"),
    path("flower/", flower.flower, name="flower"),
    path("flower/<path:path>", flower.flower, name="flower"),
    path("metrics", probes.metrics, name="metrics"),
    path("healthz", probes.healthz, name="healthz"),
]
