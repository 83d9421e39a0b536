"""The options of a type that shares processes or calls, and such types in a sandbox."""

import pandas
import pytest

from shunter import JobFailed, job, testing
from shunter.errors import InvalidInput
from tests.workloads.sharing import measure, note, wait


def lists(text: list[str]): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_process": 0}, "whole number from 1"),
        ({"per_process": 5, "rerun_if_lost": False}, "Drop it, or rerun_if_lost"),
        ({"chunk": 5, "preemptible": True}, "Drop it, or preemptible"),
        ({"chunk": 5, "per_process": 5}, "chunk or per_process"),
        ({"chunk_wait": "1s"}, "Give chunk too"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        job(**options)(lists)


def test_the_options_belong_to_the_type():
    with pytest.raises(InvalidInput, match="belongs to the type"):
        wait.options(per_process=2)


def test_a_chunked_type_describes_one_item():
    properties = measure.spec.schema["properties"]
    assert (properties["text"]["type"], properties["times"]["default"]) == ("string", 1)
    with pytest.raises(InvalidInput, match="valid string"):
        measure.submit(["a list"])

    def single(text: str): ...

    with pytest.raises(InvalidInput, match=r"Annotate text as list\[...\]"):
        job(chunk=2)(single).submit("text")


def test_a_sandbox_makes_chunks_and_splits_them():
    with testing.sandbox():
        handles = [measure.submit(text) for text in ["a"] * 9 + ["own", "raise", "bb"]]
        assert [each.result() for each in handles[:9]] == [[1, 8]] * 8 + [[1, 2]]
        assert handles[-1].result() == [2, 1]
        assert [each.state for each in handles[9:11]] == ["failed", "failed"]
        assert handles[1].logs() == "a call for 8\n"
        assert wait.submit("waits").result()["id"] == 13


def test_a_wrong_count_of_results_fails_the_whole_chunk():
    with testing.sandbox():
        for handle in [measure.submit("short"), measure.submit("fine")]:
            with pytest.raises(JobFailed, match="chunk of 2, the function returned 0"):
                handle.result()


def test_a_table_is_not_taken_for_its_column_names():
    @job(chunk=2)
    def tabulates(text: list[str]):
        return pandas.DataFrame({"text": text})

    with testing.sandbox(), pytest.raises(JobFailed, match="returned DataFrame"):
        tabulates.submit("text").result()


def test_a_chunked_function_cannot_submit():
    @job(chunk=2)
    def submits(text: list[str]):
        return [note.submit(each) for each in text]

    with testing.sandbox(), pytest.raises(JobFailed, match="cannot submit any"):
        submits.submit("text").result()
