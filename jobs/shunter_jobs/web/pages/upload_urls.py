from django.urls import path

from shunter_jobs.web.pages import upload, upload_preview

urlpatterns = [
    path("upload/", upload.upload, name="upload"),
    path("upload/template/", upload.template, name="upload-template"),
    path("upload/<uuid:id>/", upload_preview.preview, name="upload-preview"),
    path("batches/<int:id>/export.<slug:format>", upload.export_batch, name="export"),
]
