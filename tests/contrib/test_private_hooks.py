"""What `contrib` relies on, and its libraries do not promise. Look here first on an upgrade."""

import asyncio
import inspect
import threading

import pytest
from asgiref.sync import SyncToAsync, sync_to_async
from celery import Celery, signals
from celery.app import builtins, trace
from celery.app.amqp import AMQP
from celery.backends.base import BaseKeyValueStoreBackend
from django.db import connections

from shunter_jobs.contrib.celery.results import JobResults

OVERRIDDEN = [
    "_get_task_meta_for",
    "_store_result",
    "_forget",
    "_save_group",
    "_restore_group",
    "_delete_group",
]


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("hook", OVERRIDDEN)
def test_celery_calls_a_backend_as_ours_expects(hook):
    ours = positional(getattr(JobResults, hook))
    assert positional(getattr(BaseKeyValueStoreBackend, hook))[: len(ours)] == ours


def test_celery_builds_messages_and_results_by_these_names():
    assert positional(AMQP._create_task_sender) == ["self"]
    expected = ["self", "result", "state", "traceback", "request"]
    assert positional(JobResults._get_result_meta)[:5] == expected


@pytest.mark.parametrize("sender", [trace.build_tracer, builtins.add_unlock_chord_task])
def test_what_follows_a_success_is_sent_through_one_method(sender):
    assert "amqp._retry_publish(" in inspect.getsource(sender)


def test_celerys_fixup_for_django_can_be_kept_from_closing_connections():
    [fixup] = Celery(set_as_current=False)._fixups
    assert signals.worker_init.disconnect(dispatch_uid=fixup._worker_init_uid)


@pytest.mark.django_db
def test_django_marks_the_transaction_of_a_test_case():
    assert connections["default"].atomic_blocks[0]._from_testcase


def test_an_async_jobs_queries_run_in_the_thread_that_is_tidied():
    tidied = SyncToAsync.single_thread_executor.submit(threading.get_ident).result()
    assert asyncio.run(sync_to_async(threading.get_ident)()) == tidied


@pytest.mark.django_db
def test_django_keeps_pools_by_alias_where_a_fork_can_drop_them():
    pooled = connections["default"].copy("pooled")
    pooled.settings_dict |= {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": True}}
    pool = pooled.pool
    assert pooled._connection_pools.pop("pooled") is pool
