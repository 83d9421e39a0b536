from django.urls import path

from shunter_jobs.web.dashboard import flower, overview, probes, what_if

urlpatterns = [
    path("dashboard/", overview.dashboard, name="dashboard"),
    path("dashboard/what-if/", what_if.what_if, name="what_if"),
    path("flower/", flower.flower, name="flower"),
    path("flower/<path:path>", flower.flower, name="flower"),
    path("metrics", probes.metrics, name="metrics"),
    path("healthz", probes.healthz, name="healthz"),
]
