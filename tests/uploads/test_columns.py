"""Columns that are named like options, times in doubt, and rows that are no jobs."""

import re
from datetime import datetime

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from shunter import job
from shunter.errors import InvalidInput
from shunter_examples import prices, samples
from shunter_jobs.models import Account, Job, JobType
from shunter_jobs.services import job_types
from tests.uploads.batches import table


def test_a_column_with_no_valid_value_for_its_option_is_data(accept):
    header = ["sku", "Expires", "Memory", "Size", "Group", "Rate", "Type"]
    row = ["a", "never", "DDR5", "XL", "Home & garden", "4.5", "Mug"]
    batch = accept(f"{','.join(header)}\n{','.join(row)}\n")
    assert batch.jobs.values_list("other_options", "expires_at", "group").get() == ({}, None, "")
    assert [line[:7] for line in table(batch)] == [header, row]
    assert "job.type" in table(batch)[0]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("Expires", "2020-01-31"), ("Memory", "16GB"), ("Size", 42), ("Group", "A"), ("Rate", "5/h")],
)
def test_an_everyday_word_with_a_valid_value_needs_a_role(read, name, cell):
    content = f"sku,{name}\na,n / a\nb,{cell}\n"
    with pytest.raises(InvalidInput, match=f"job.{name.lower()} for the option, or #{name} for"):
        read(content)
    assert [each.options for each in read(content, columns={name: f"#{name}"}).samples] == [{}, {}]
    assert read(content, columns={name: f"job.{name}"}).problems[0].row == 2


def test_an_argument_of_one_type_is_no_option_of_another(read):
    content = "type,sku,state,size\nfiled.product,a,,\nfiled.place,,Ohio,42\n"
    assert read(content, type="").jobs == 2


def test_the_preview_lets_the_user_set_each_role(client, user):
    client.force_login(user)
    file = SimpleUploadedFile("a.csv", b"Code,Memory,Size\n007,16GB,42\n")
    address = client.post("/upload/", {"type": "filed.product", "file": file}).url
    offered = re.findall(r'<option value="(\w+=.*?)"', client.get(address).text)
    chosen = ["Code=sku", "Memory=#", "Size=job.size"]
    assert set(chosen) <= set(offered)
    client.post(address + "".join(f"&column={each.replace('#', '%23')}" for each in chosen))
    made = Job.objects.get()
    assert (made.args, made.size, made.options.memory) == ({"sku": "007"}, 42, None)


def test_the_shipped_sample_needs_no_permission(read):
    job_types.register([prices.collect.spec])
    JobType.objects.update(public=True)
    report = read((samples.FOLDER / "products.csv").read_bytes(), type="prices.collect")
    assert (report.jobs, report.problems) == (8, [])


@pytest.mark.parametrize(
    ("start", "deadline", "doubts"),
    [
        ("2090-01-01", "2h", {}),
        ("2020-01-01", "", {"start_at": "in the past"}),
        ("", "2020-01-01", {"deadline": "in the past"}),
        ("2090-02-01", "2090-01-01", {"deadline": "not after the job's start"}),
        ("", "1700", {"deadline": "28m 20s"}),
    ],
)
def test_a_doubtful_time_is_questioned(read, start, deadline, doubts):
    report = read(f"sku,start_at,deadline\na,{start},{deadline}\n")
    assert (report.jobs, [each.column for each in report.warnings]) == (1, list(doubts))
    assert all(doubts[each.column] in each.message for each in report.warnings)


@job(name="remind", public=True)
def remind(at: datetime): ...


def test_a_time_argument_is_in_the_users_zone(args, user):
    job_types.register([remind.spec])
    Account.objects.create(user=user, time_zone="Asia/Kolkata")
    assert args("at\n2090-01-31 09:00\n", type="remind") == [{"at": "2090-01-31T09:00:00+05:30"}]


@pytest.mark.parametrize(
    ("rest", "flagged"),
    [
        ("Total,3\nPrices include tax,\nPrinted by,Ann", [4, 5, 6]),
        ("Total (EUR),€3.00\n\nPage 1", [4, 6]),
        ("Subtotal,3\nc,4", [4]),
        ("Total,3\n\nc,4", [4]),
        ("\nTotal,5\nc,4", [5]),
        ("Total,3\nVAT,0.6\nGross,3.6", [4]),
        ("Total items,2\nSource: the shop,", [4, 5]),
        ("Total,\nSource: the shop,", [4, 5]),
        ("Total,5\nc,4", []),
        ("Total Recall,5", []),
    ],
)
def test_totals_and_their_footer_are_no_jobs(read, rest, flagged):
    problems = read(f"sku,name\na,1\nb,2\n{rest}\n").problems
    assert [each.row for each in problems] == flagged


def test_an_option_takes_full_width_digits_as_an_argument_does(read):
    [sample] = read("sku,count,priority\na,\uff19,\uff19\n").samples
    assert (sample.args["count"], sample.options) == (9, {"priority": 9})


@pytest.mark.parametrize(
    ("rest", "flagged"),
    [("Total: 2\nPrinted by Ann", [4, 5]), ("Total", [4]), ("Total\nShell", []), ("total", [])],
)
def test_a_list_of_one_column_may_end_in_a_total_too(read, rest, flagged):
    assert [each.row for each in read(f"sku\na\nb\n{rest}\n").problems] == flagged
