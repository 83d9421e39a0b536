from benchmarks import work
from shunter import job

globals().update(
    (name, job(name=name, size=work.SIZED_BY.get(name))(function))
    for name, function in work.KINDS.items()
)
