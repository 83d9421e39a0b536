"""Celery's signals and bootsteps, on a real worker."""

import pytest

ONCE = ["worker_ready", "timer", "worker_shutting_down", "stop", "worker_shutdown"]
BOOT = ["celeryd_init", "worker_init", "after_setup_logger", "celeryd_after_setup"]
OF_A_PROCESS = ["worker_process_init", "task_received", "worker_process_shutdown"]
IGNORED = ["worker_before_create_process", "Resizing", "Listening", "worker_max_tasks_per_child"]


@pytest.mark.slow
def test_each_part_runs_in_its_order_or_is_named_as_ignored(switched):
    def heard(*wanted):
        rows = switched.sql("SELECT what #>> '{}' FROM shop_event ORDER BY id")
        return [what for (what,) in rows if what in wanted]

    switched.start("python manage.py shunter dispatcher")
    worker = switched.start("python manage.py shunter worker life_cycle")
    assert switched.django("from shop.tasks import add; print(add.delay(1, 2).get(60))") == 3
    worker.wait_for(lambda: heard("heartbeat_sent"))
    worker.stop()

    assert worker.exit_code == 0, worker.log
    assert sorted(heard(*ONCE)[:2]) + heard(*ONCE)[2:] == [*sorted(ONCE[:2]), *ONCE[2:]]
    assert heard(*BOOT) == BOOT * 2
    assert heard(*OF_A_PROCESS) == OF_A_PROCESS
    assert [worker.log.count(name) for name in IGNORED] == [1] * len(IGNORED), worker.log
    assert "Ticking" not in worker.log


def test_the_system_check_names_what_is_ignored(switched):
    code = "import life_cycle; from django.core.management import *; call_command('check')"
    report = switched.run(f'python manage.py shell --no-imports -c "{code}"').stderr
    assert report.count("shunter.W005") == len(IGNORED), report
    assert all(name in report for name in IGNORED)
