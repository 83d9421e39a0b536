"""Making workbooks and archives, and looking at batches."""

import csv
import io
import zipfile

import xlsxwriter
from django.utils import timezone
from python_calamine import CalamineWorkbook

from shunter_jobs.models import Job
from shunter_jobs.services.uploads.export import export


def workbook(then=None, corner=(0, 0), **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)
        if then:
            then(book, sheet)
    return file.getvalue()


def zipped(files, then=None):
    """`then` may falsify the directory before it is written."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        if then:
            then(archive.infolist()[0])
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def content_of(response):
    with response.file_to_stream as file:
        return file.read()


def table(batch, format="csv"):
    data = content_of(export(batch, format))
    if format == "xlsx":
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def finish(job, **fields):
    fields.setdefault("state", "succeeded")
    Job.objects.filter(id=job).update(finished_at=timezone.now(), **fields)


def ids(batch):
    return list(batch.jobs.order_by("id").values_list("id", flat=True))


def jobs(batch):
    return list(batch.jobs.order_by("id").values_list("type", "args", "priority"))
