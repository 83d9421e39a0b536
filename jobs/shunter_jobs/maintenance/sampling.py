"""Periodic measurements for the dashboard and for reports."""

from django.db.models import Sum

from shunter_jobs.models import Ledger, StoredFile
from shunter_jobs.models.dispatching import THE_ROW
from shunter_jobs.queries.load import of_workers
from shunter_jobs.queries.why import latest_forecast
from shunter_jobs.store import periods, sql
from shunter_jobs.store.totals import Totals


def sample_load() -> None:
    """Samples are averaged, so taking one twice does no harm."""
    totals = Totals(samples=1)
    for load in of_workers():
        capacity, status = load.worker.capacity, load.worker.status
        totals.cpus += capacity.cpus
        totals.cpus_used += min(status.cpus_used, capacity.cpus)
        totals.memory += capacity.memory
        totals.memory_used += status.memory_used
        totals.gpus += load.gpus
        totals.gpus_used += load.gpus_used
    if forecast := latest_forecast():
        for queue in forecast.queues:
            channel, waited = queue.channel, forecast.at - queue.oldest
            totals.depth[channel] = totals.depth.get(channel, 0) + queue.depth
            totals.oldest_wait[channel] = max(totals.oldest_wait.get(channel, 0), waited)
    with periods.writing() as ledger:
        periods.add(ledger, [(sql.now().timestamp(), totals)])


def add_up_files() -> None:
    """It reads the row of every file, which a page could not afford."""
    size = StoredFile.objects.aggregate(size=Sum("size", default=0))["size"]
    Ledger.objects.update_or_create(pk=THE_ROW, defaults={"file_bytes": size})
