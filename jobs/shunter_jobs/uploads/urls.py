from django.urls import path

from shunter_jobs.uploads import views

urlpatterns = [
    path("upload/", views.upload, name="upload"),
    path("upload/template/", views.template, name="upload-template"),
    path("upload/<uuid:id>/", views.preview, name="upload-preview"),
    path("batches/<int:id>/export.<slug:format>", views.export_batch, name="export"),
]
