import pytest

from shunter_jobs.queries.previews import in_a_line
from shunter_jobs.web.pages import values
from shunter_jobs.web.pages.values import Rendered


def file(name, number=0):
    return {"$file": f"{number:032x}", "name": name, "size": 5}


@pytest.mark.parametrize(
    ("value", "html"),
    [
        ("one\ntwo", "<pre>one\ntwo</pre>"),
        (["a", None, 1.5], "<ul><li>a</li><li>null</li><li>1.5</li></ul>"),
        ([{"a": 1}, {"b": 2}], "<th>a</th><th>b</th></tr></thead><tbody><tr><td>1</td><td></td>"),
        ([[1, 2], [3, 4]], "<tr><td>3</td><td>4</td></tr>"),
        ({"items": {"n": []}}, '<dt>items</dt><dd><dl class="facts"><dt>n</dt><dd>[]</dd>'),
        ({"chart": file("a.PNG")}, f'src="/files/{0:032x}/"'),
    ],
)
def test_a_value_is_shown_as_what_it_is(value, html):
    assert html in Rendered(value, "result").html


def test_nothing_in_a_value_becomes_markup_or_is_fetched():
    text = '"><blink>{0}'
    forged = {"$file": f"../{text}", "name": "a.png", "size": 1}
    value = {text: [[{text: text}], [text, f"{text}\n"], file(f"{text}.svg"), forged]}
    html = Rendered(value, "result").html
    assert ("<blink" in html, "<img" in html, html.count("href=")) == (False, False, 1)


def test_a_large_value_is_cut_and_its_files_are_still_offered():
    shown = Rendered([[["x" * 500] * 50] * 50] * 5 + [file("last.txt")], "result")
    assert len(shown.html) < 2 * values.MOST_CHARACTERS_IN_ALL
    assert "more.</p>" in shown.html
    assert "last.txt" in shown.other_files[0]


def test_a_line_names_files_and_has_no_json():
    value = {"tags": ["a", "b\nc"], "report": file("june.pdf"), "more": {"on": True}}
    assert in_a_line(value) == "tags=[a, b c], report=june.pdf, more={on=true}"
