import json

import pytest

from shunter import limits
from shunter.errors import InvalidInput

CLEAN = 'sku,name,price\n00123,Café Müller,12.5\n12345678901234567890,"Smith, J",1234.5\n'
JOBS = [
    {"sku": "00123", "name": "Café Müller", "price": 12.5},
    {"sku": "12345678901234567890", "name": "Smith, J", "price": 1234.5},
]
HEADER, FIRST, SECOND = CLEAN.splitlines()
SEMICOLONS = "sku;name;price\n00123;Café Müller;12,5\n12345678901234567890;Smith, J;1.234,5\n"
SAME = {
    "clean": CLEAN,
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "Excel's plain CSV": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": 'Spring "sale", by name\n\nPriority,high\n' + CLEAN,
    "header spelling": CLEAN.replace(HEADER, " SKU ,Name,PRICE "),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "empty rows and columns": f",{HEADER},,\n,,,,,\n,{FIRST},,\n  \n,{SECOND}\n\n",
    "own columns": f"{HEADER},comment,#size\n{FIRST},a,XL\n{SECOND},b,S\n",
    "json": json.dumps(JOBS, indent=2),
    "json with a mark": json.dumps(JOBS).encode("utf-8-sig"),
    "json lines": "\r\n\r\n".join(map(json.dumps, JOBS)),
    "json numbers as text": json.dumps([job | {"price": str(job["price"])} for job in JOBS]),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_gives_the_same_jobs_however_it_was_saved(args, form):
    assert args(SAME[form], "jobs.txt") == JOBS


@pytest.mark.parametrize(
    "text",
    [
        "Goë Nîsâ",
        "Бази",
        "级扛果既",
        "5 ㎡, № 29 ℃ µ",
        "\x1b[31mred\x1b[0m",
        "a\0",
        "¿¡§±÷",
        "a\r\nb",
    ],
)
def test_any_unicode_text_stays_as_typed(args, text):
    assert args(f'sku,name\n1,"{text}"\n')[0]["name"] == text


@pytest.mark.parametrize("text", ["Größe", "Österreich", "MÜNCHEN", "été", "12 €", "20°C"])
def test_windows_text_that_reads_alike_everywhere_needs_no_encoding(args, text):
    assert args(f"sku\n{text}\n".encode("cp1252")) == [{"sku": text}]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("España", "cp1252"),
        ("Poznań", "cp1250"),
        ("Rīga", "cp1257"),
        ("Ящик", "cp1251"),
        ("Köln", "mac_roman"),
        ("Ärger", "mac_roman"),
        ("Muñoz", "mac_roman"),
        ("東京", "cp932"),
    ],
)
def test_an_encoding_that_is_in_doubt_is_asked_for(args, text, encoding):
    content = f"sku\n{text}\n".encode(encoding)
    with pytest.raises(InvalidInput, match=r"fit several encodings.*looks right"):
        args(content)
    assert args(content, encoding=encoding.replace("cp125", "Windows-125")) == [{"sku": text}]


def test_a_single_column_has_no_separator(args):
    assert args("sku\nhttp://a/b?c=1,2;3\n") == [{"sku": "http://a/b?c=1,2;3"}]


def test_an_empty_cell_leaves_the_default(args):
    assert args("sku,name,count,day\na,, ,\n") == [{"sku": "a"}]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("day", ["01/02/2027", "31/01/2027"], ["2027-02-01", "2027-01-31"]),
        ("day", ["1/2/27", "1/31/27"], ["2027-01-02", "2027-01-31"]),
        ("day", ["01.02.2027", "3 Feb 2027"], ["2027-02-01", "2027-02-03"]),
        ("price", ["1,234", "2,5"], [1.234, 2.5]),
        ("price", ["1,234", "2.5"], [1234, 2.5]),
        ("price", ["1.234", "2,5"], [1234, 2.5]),
        ("price", ["1.234", "2"], [1.234, 2]),
        ("price", ["1\xa0234,5", "0,125"], [1234.5, 0.125]),
        ("count", ["1,200", "3.0", "12345678901234567890"], [1200, 3, 12345678901234567890]),
    ],
)
def test_a_column_settles_its_own_notation(args, column, cells, expected):
    content = f"sku,{column}\n" + "".join(f'a,"{cell}"\n' for cell in cells)
    assert [each[column] for each in args(content)] == expected


@pytest.mark.parametrize(
    ("content", "row", "column", "cause"),
    [
        ("sku,day\na,01/02/2027", 2, "day", "2027-01-02 or 2027-02-01"),
        ("sku,day\na,13/01/2027\nb,01/13/2027\nc,01/02/2027", 4, "day", "could be"),
        ('sku,price\na,"1,234"', 2, "price", "1234 or 1.234"),
        ("sku;price\na;1.234", 2, "price", "1234 or 1.234"),
        ("sku,count\na,1.000", 2, "count", "1000 or 1"),
        ("sku,price\na,10²", 2, "price", "not a number"),
        ("sku,deadline\na,46418", 2, "deadline", "spreadsheet's date"),
        ("Title\n\nSKU,Count\n\n,3", 5, "SKU", "required"),
        ("sku,priority\na,11", 2, "priority", "from 1 to 10"),
        ("sku,name\na,b,c", 2, "", "3 cells"),
        ("sku,name\na", 2, "", "1 cell,"),
        ("sku,name\na,b\nsku,name", 3, "", "repeats the header"),
        ("sku,count\na,1\nTotal,1", 3, "", "totals"),
        ("sku,urgent\na,no\nb,yes", 3, "urgent", "may not submit urgent"),
        ("sku,job.group\na,gpu", 2, "job.group", "may not choose"),
        ("sku,job.after\na,999", 2, "job.after", "999"),
        ("sku,type\na,filed.place", 2, "type", "was chosen"),
        (f"sku\n{'a' * limits.ARGUMENTS_BYTES}", 2, "", "limit of 1 MiB"),
        ('{"sku": "a"}\n{"sku": \n', 2, "", "not JSON"),
        ('[{"sku": "a"}, 7]', 2, "", "not an object"),
        ('[{"sku": 7}]', 1, "sku", "string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_problem_names_its_row_and_column(read, content, row, column, cause):
    [problem] = read(content, "jobs.txt").problems
    assert (problem.row, problem.column) == (row, column)
    assert cause in problem.message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("sku,name\n", "no rows"),
        ("a,1\nb,2\n", "header row with a column for 'sku'"),
        ("sku,SKU\na,b", "Two columns give 'sku'"),
        ("sku,priority,job.priority\na,1,2", "Two columns give 'priority'"),
        ("sku,prcie\na,1", "Did you mean 'price'"),
        ("sku,job.colour\na,1", "names no option"),
        ('sku,name\na,b\nc,"open\nd,e', "Row 3 has a quote"),
        ('[\n{"sku": "a"},\n]', "Line 3"),
        ("[" * 100_000, "nested"),
        ("sku" + ",x" * 1_000 + "\na", "1,000 columns"),
        (b"%PDF-1.7", "a PDF"),
        (b"sku\n\x81\x8d\x90", "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content, "jobs.txt")


def test_a_file_of_too_many_rows_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_JOBS", 3)
    assert read("sku\n" + "a\n\n" * 3).jobs == 3
    with pytest.raises(InvalidInput, match="more than 3 rows"):
        read("sku\n" + "a\n" * 4)


def test_an_argument_comes_before_the_option_of_its_name(read):
    [sample] = read("state,size,job.size\nOhio,XL,7\n", type="filed.place").samples
    assert (sample.args, sample.options) == ({"state": "Ohio", "size": "XL"}, {"size": 7})


def test_rows_may_name_any_type_that_the_user_has(read):
    content = "type,sku,state,word\nfiled.product,a,,\nfiled.place,,Ohio,\nfiled.secret,,,x\n"
    report = read(content, type="")
    assert report.types == {"filed.product": 1, "filed.place": 1}
    assert [problem.message[:16] for problem in report.problems] == ["Unknown job type"]


@pytest.mark.parametrize("typed", ["2027-01-31 09.30", "31.01.2027 09.30"])
def test_minutes_after_a_dot_are_not_dropped(read, typed):
    [problem] = read(f"sku,deadline\na,{typed}\n").problems
    assert "not a date or time" in problem.message


def test_a_title_may_have_an_indented_quote_over_two_lines(args):
    assert args(' "Stock\nlist"\nsku,count\na,1\n') == [{"sku": "a", "count": 1}]
