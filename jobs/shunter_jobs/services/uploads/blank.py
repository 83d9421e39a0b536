"""The template of a job type: a header to fill in."""

from django.http import FileResponse

from shunter.parsing import typed_text
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.uploads import columns, writing


def template(spec: TypeSpec, format: str) -> FileResponse:
    """It has no example row, which someone would submit by mistake."""
    names = columns.argument_names(spec)
    options = [f"job.{name}" if name in names else name for name in ("priority", "deadline")]
    text_columns = [at for at, name in enumerate(names) if _takes_text(spec, name)]
    file = writing.table_file(format, [*names, *options], [], text_columns)
    return writing.download(spec.name, format, file)


def _takes_text(spec: TypeSpec, name: str) -> bool:
    forms = typed_text.alternatives(spec.schema["properties"][name], spec.schema)
    return any(
        form.get("type", "string") == "string" and form.get("format") not in ("date", "date-time")
        for form in forms
    )
