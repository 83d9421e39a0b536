import io
import re
import zipfile
from datetime import date, datetime, time

import pytest

from shunter import job
from shunter.errors import InvalidInput
from shunter_jobs.services import job_types
from shunter_jobs.services.uploads.export import export
from tests.uploads.batches import content_of, jobs, table, workbook


def test_cells_arrive_as_their_argument_takes_them(read):
    header = ["sku", "name", "count", "price", "day", "active", "deadline", "timeout"]
    deadline = datetime.fromisoformat("2030-01-31 09:00")
    row = ["007", 42, 3.0, 1.234, date(2027, 2, 1), False, deadline, time(1, 30)]
    [sample] = read(workbook(Jobs=[header, row])).samples
    assert list(sample.args.values()) == ["007", "42", 3, 1.234, "2027-02-01", False]
    assert sample.options == {"deadline": "2030-01-31T09:00:00", "timeout": 5400}


def test_the_table_is_found_and_its_rows_keep_their_numbers(read):
    rows = [["Stock"], [], ["SKU", "Count"], ["a", 1], [], ["b", "many"]]
    report = read(workbook(corner=(2, 1), Notes=[["Read me"]], Jobs=rows))
    assert (report.sheet, report.jobs) == ("Jobs", 1)
    assert [(problem.row, problem.column) for problem in report.problems] == [(8, "Count")]


def test_of_two_likely_sheets_one_must_be_chosen(read, args):
    file = workbook(May=[["sku"], ["a"]], June=[["sku", "count"], ["b", 2]])
    with pytest.raises(InvalidInput, match="Choose a sheet: 'May', 'June'"):
        read(file)
    assert args(file, sheet="May") == [{"sku": "a"}]


def test_a_merged_cell_speaks_for_each_of_its_rows(args):
    rows = [["sku", "name"], ["a"], ["b"], ["c"]]
    file = workbook(lambda _, sheet: sheet.merge_range("B2:B3", "both"), Jobs=rows)
    assert [each.get("name") for each in args(file)] == ["both", "both", None]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda _, sheet: sheet.write("A2", 12345678901234567890), "only 15 digits"),
        (lambda _, sheet: sheet.write_formula("A2", "=1/0", None, "#DIV/0!"), "#DIV/0!"),
        (lambda book, s: s.write("A2", 7, book.add_format({"num_format": '"No "000'})), "zeros"),
    ],
)
def test_a_cell_that_has_lost_its_text_is_a_problem(read, write, cause):
    [problem] = read(workbook(write, Jobs=[["sku"]])).problems
    assert cause in problem.message


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda _, sheet: sheet.write("XFD1048576", 1), "spans more than"),
        (lambda _, sheet: sheet.write("Z500000", 1), "spans more than"),
        (lambda _, sheet: sheet.write_formula("A3", "=A2", None, ""), "never calculated"),
    ],
)
def test_a_workbook_that_cannot_be_read_is_refused(read, write, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(workbook(write, Jobs=[["sku"], ["a"]]))


def test_a_workbook_that_unpacks_hugely_is_refused(read):
    file = io.BytesIO(workbook(Jobs=[["sku"], ["a"]]))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/filler.xml", "")
        archive.getinfo("xl/filler.xml").file_size = 2**30
    with pytest.raises(InvalidInput, match="unpacks to more than 512 MiB"):
        read(file.getvalue())


def test_half_a_workbook_is_refused(read):
    with pytest.raises(InvalidInput, match="damaged"):
        read(workbook(Jobs=[["sku"], ["a"]])[:2_000])


@pytest.mark.parametrize("shown", ["0.00", "#,##0.00", "0.00E+00", "[$-F400]h:mm:ss"])
def test_other_number_formats_do_not_cast_doubt_on_text(args, shown):
    def add_figure(book, sheet):
        sheet.write("B2", 0.5, book.add_format({"num_format": shown}))

    assert args(workbook(add_figure, Jobs=[["sku", "#figure"], [7]])) == [{"sku": "7"}]


@pytest.mark.parametrize("prefix", ["", "x:"])
@pytest.mark.parametrize("indent", ["", "\n  "])
@pytest.mark.parametrize("formula", ["<f>A2</f>", "<f>A2</f><v/>", '<f t="shared" si="0"/>'])
def test_an_uncalculated_formula_is_found_however_the_xml_is_written(args, prefix, indent, formula):
    def with_cell(cell):
        file = io.BytesIO()
        plain = io.BytesIO(workbook(Jobs=[["sku", "name"], ["a", "b"]]))
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(file, "w") as target:
            for name in source.namelist():
                xml = source.read(name).decode()
                if name.endswith("sheet1.xml"):
                    xml = re.sub('<c r="B2".*?</c>', cell, xml).replace("><", f">{indent}<")
                    if prefix:
                        xml = re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")
                target.writestr(name, xml)
        return file.getvalue()

    with pytest.raises(InvalidInput, match="never calculated"):
        args(with_cell(f'<c r="B2">{formula}</c>'))
    assert args(with_cell('<c r="B2" t="str"><f>""</f><v/></c>')) == [{"sku": "a"}]


def test_merged_cells_keep_their_place_in_a_sheet_that_starts_further_in(args):
    rows = [["sku", "name"], ["a"], ["b"], ["c"]]
    file = workbook(lambda _, sheet: sheet.merge_range("E6:E7", "both"), (4, 3), Jobs=rows)
    assert args(file) == [{"sku": "a", "name": "both"}, {"sku": "b", "name": "both"}, {"sku": "c"}]


@job(name="visit", public=True)
def visit(url: str, label: str = ""): ...


def test_a_link_gives_its_address_to_a_url_and_its_text_to_others(read, accept):
    def link(_, sheet):
        sheet.write_url("A2", "https://shop.example/1#top", string="Mug")
        sheet.write_url("B2", "https://shop.example/", string="Shop")
        sheet.write_formula("A3", '=HYPERLINK("https://shop.example/?a&b","Lid")', None, "Lid")
        sheet.write_formula("A4", '=HYPERLINK(B9,"Cup")', None, "Cup")
        sheet.write_url("A5", "https://shop.example/1", string="https://shop.example/2")

    job_types.register([visit.spec])
    file = workbook(link, Jobs=[["url", "label"]])
    assert [each.row for each in read(file, type="visit").problems] == [4, 5]
    batch = accept(file, skip_bad=True, type="visit")
    assert [args for _, args, _ in jobs(batch)] == [
        {"url": "https://shop.example/1#top", "label": "Shop"},
        {"url": "https://shop.example/?a&b"},
    ]
    assert table(batch)[1][:2] == ["https://shop.example/1#top", "Shop"]


def test_formatted_cells_are_exported_as_they_were_shown(accept, args):
    row = [(123, "00000"), (0.15, 9), (date(2027, 2, 1), "dd/mm/yyyy"), (0.12345, "0.0%")]

    def fill(book, sheet):
        for at, (value, format) in enumerate(row, 1):
            sheet.write(3, at, value, book.add_format({"num_format": format}))

    batch = accept(workbook(fill, (2, 1), Jobs=[["sku", "price", "day", "Margin"]]))
    expected = [{"sku": "00123", "price": 0.15, "day": "2027-02-01"}]
    assert [args for _, args, _ in jobs(batch)] == expected
    assert table(batch)[1][:4] == ["00123", "15%", "2027-02-01", "12.345%"]
    assert table(batch, "xlsx")[1][:4] == [value for value, _ in row]
    for format in ("csv", "xlsx"):
        assert args(content_of(export(batch, format))) == expected
    again = accept(content_of(export(batch, "xlsx")), again="all")
    assert table(again)[1][:4] == table(batch)[1][:4]
