"""The body of the Celery task: on a pool thread, it sees one admitted offer through to its end."""

import logging
import time
from collections import Counter

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Offer, Output, Report
from shunter.worker.admission import Admission
from shunter.worker.celery.consumer import JobsFailed
from shunter.worker.executor.pack_slot import PACK_SECONDS, PackSlot
from shunter.worker.executor.pool import Pool
from shunter.worker.executor.result_buffer import Order

log = logging.getLogger(__name__)


class Supervisor:
    """It keeps no state of its own, so every pool thread uses the same one."""

    def __init__(self, admission: Admission, pool: Pool) -> None:
        self._admission = admission
        self._pool = pool

    def run(self, offer_id: int) -> str:
        """Flower shows what it returns."""
        if not (claimed := self._admission.wait_for_grant(offer_id)):
            return "passed to a shared process"
        offer, slot = claimed
        report: Report | None = None
        output: list[Output] = []
        try:
            if slot:
                report, output = self._supervise(offer, slot)
                _log_ends(offer, report)
        except Exception:
            log.exception("Lost track of a job process.")
        finally:
            # A grant that is never reported would stay `running` for as long as the worker lives.
            if slot and not report:
                report = slot.write_off()
            self._admission.release(offer, report, output)
        return _summary(report)

    def _supervise(self, offer: Offer, slot: PackSlot) -> tuple[Report, list[Output]]:
        work = slot.grant.work
        if not work:
            return Report(offer.id, []), []
        try:
            process = self._pool.take(offer, slot.grant)
        except OSError as error:
            return _unstarted(offer, work[0].job, error), []
        try:
            devices = process.gpus if self._pool.has_gpus else None
            deadline, signature = time.monotonic() + PACK_SECONDS, slot.grant.signature
            order = Order(
                offer.type, work, devices, process.threads, slot.granted_at, deadline, signature
            )
            return slot.supervise(process, order)
        except ChildProcessError as error:
            return _unstarted(offer, work[0].job, error), []
        except Exception:
            process.kill()
            raise
        finally:
            self._pool.give_back(process, slot.grant)


def _unstarted(offer: Offer, job: int, error: OSError) -> Report:
    log.error("Cannot start a job process, so its jobs go back: %s", error, extra={"job": job})
    time.sleep(1)  # or they would return here at once
    return Report(offer.id, [])


def _log_ends(offer: Offer, report: Report) -> None:
    for end in report.ends:
        # A line for each tiny success would cost more than the job.
        if (offer.jobs == 1 and not offer.brief) or end.outcome is not Outcome.SUCCEEDED:
            facts = (offer.type, end.outcome, end.seconds)
            log.info("%s ended as %s after %.3f s.", *facts, extra={"job": end.job})


def _summary(report: Report | None) -> str:
    if not report or not report.ends:
        return "nothing ran: the work was withdrawn, or went back"
    if len(report.ends) == 1:
        summary = f"job {report.ends[0].job}: {report.ends[0].outcome}"
    else:
        counts = Counter(end.outcome for end in report.ends)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    if any(end.outcome in (Outcome.SUCCEEDED, Outcome.WAITING) for end in report.ends):
        return summary
    raise JobsFailed(summary)
