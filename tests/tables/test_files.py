"""A file as people save it gives the clean file's numbers, or a message that names the cause."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from thetahat import DataError
from thetahat.tables.files import text
from thetahat.tables.files.named import Dialect, Roles
from thetahat.tables.files.opening import open_file

HOURS = [1250.5, 830.25, 2210.75, 95.5]
CLEAN = "unit,hours,site\n1,1250.5,North\n2,830.25,South\n3,2210.75,Zürich\n4,95.5,North\n"
NAMED = "site,hours\na,1250.5\nb,830.25\nc,2210.75\nd,95.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    """Reads one column of a file with this content. `read.notes` collects what was said on the way."""

    def read(content, name="hours", file="data.csv", labels=(), groups=(), **dialect):
        path = tmp_path / file
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_file(str(path), Dialect(**dialect), [name] if name else [], read.notes.append) as sheet:
            name = name or sheet.only_column([])
            return sheet.read([name], Roles(labels, groups))[name]

    read.notes = []
    return read


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1250", "1.250").replace("2210", "2.210"),
    "thousands spaces": EUROPEAN.replace("1250", "1\N{NO-BREAK SPACE}250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "byte-order mark": "\ufeffhours,unit\n1250.5,1\n830.25,2\n2210.75,3\n95.5,4\n",
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Bearing tests, 2024\n\n" + CLEAN,
    "padded title": "Bearing tests,,\n,,\n" + CLEAN,
    "title and semicolons": "Bearing tests, 2024\n" + EUROPEAN,
    "export details": "Exported,2024\nRows,4\n\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "two-row header": "Test,Result,Place\n" + CLEAN,
    "blank rows": CLEAN.replace("South\n", "South\n\n,,\n  \n") + "\n,,\n\n",
    "header case and spaces": CLEAN.replace("hours", " HOURS "),
    "spaces after separators": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "line break in a cell": CLEAN.replace("South", '"South\nside"'),
    "semicolons in text": CLEAN.replace("North", "a;b").replace("South", "c;d").replace("Zürich", "e;f"),
    "quote in a word": CLEAN.replace("South", '5" pipe'),
    "aligned with spaces": "unit  hours\n 1  1250.5\n 2   830.25\n 3  2210.75\n 4    95.5\n",
    "exponents": CLEAN.replace("1250.5", "1.2505E+03"),
    "words among spaces": CLEAN.replace(",", " "),
    "names of two words": "unit no  hours    test site\n"
    + "".join(f"{i}  {h}  New York\n" for i, h in enumerate(HOURS)),
    "savetxt": "# unit hours heat\n" + "".join(f"{i} {h:.18e} 9\n" for i, h in enumerate(HOURS)),
    "savetxt with commas": "# hours,heat\n" + "".join(f"{h},9\n" for h in HOURS) + "# end of run\n",
    "comments above": "# Made by a, b, c, d, e\n#hours are hours\n" + CLEAN,
    "many comments": "# station 12\n" * 500 + CLEAN,
    "comments among rows": CLEAN.replace("South\n", "South\n# next day, warm, 5, dry\n#9,77.5,North\n#checked\n"),
    "comments after values": "unit hours\n" + "".join(f"{i} {h} # checked, twice\n" for i, h in enumerate(HOURS)),
    "labels with a hash": "#,hours\n" + "".join(f"#{i},{h}\n" for i, h in enumerate(HOURS)),
    "one label with a hash": "tool,hours\na,1250.5\n#2 pencil,830.25\n#N/A,2210.75\nb,95.5\n",
    "write.table": '"site" "hours"\n'
    + "".join(f'"{i + 1}" "a, \\"b" {h}\n' for i, h in enumerate(HOURS[:1]))
    + "".join(f'"{i + 2}" "New York" {h}\n' for i, h in enumerate(HOURS[1:])),
    "write.table of one column": '"hours"\n' + "".join(f'"{i + 1}" {h}\n' for i, h in enumerate(HOURS)),
    "write.table with commas": '"heat","hours"\n' + "".join(f'"{i + 1}",9,{h}\n' for i, h in enumerate(HOURS)),
    "savetxt parted otherwise": "# unit hours\n" + "".join(f"{i},{h}\n" for i, h in enumerate(HOURS)),
    "a rule and a fence": "```\n" + CLEAN.replace("site\n", "site\n---,---,---\n") + "```\n",
    "write.table with tabs": "heat\thours\n" + "".join(f"r{i}\t9\t{h}\n" for i, h in enumerate(HOURS)),
    "units": CLEAN.replace("site\n", "site\n,h,\n"),
    "units in brackets": CLEAN.replace("site\n", "site\n[-],[operating h],[name]\n"),
    "money": "unit,hours\n" + "".join(f'{i},"${h:,.2f}"\n' for i, h in enumerate(HOURS)),
    "euros": EUROPEAN.replace("5;", "5 €;").encode("cp1252"),
    "windows text": CLEAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "a long cell": CLEAN.replace("South", "x" * 2_500_000),
    "a cell of many lines": CLEAN.replace("South", '"' + "see page 12\n" * 900 + '"'),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_table(read, form):
    assert read(SAME[form]).values.tolist() == HOURS


@pytest.mark.parametrize(
    "content",
    [
        "1250.5\n830.25\n2210.75\n95.5\n",
        "1250.5 830.25 2210.75 95.5",
        "1250.5, 830.25, 2210.75, 95.5\n",
        "1250.5 830.25 2210.75\n95.5\n",
        "hours\n1250,5\n830,25\n2210,75\n95,5\n",
        "hours\n1,250.5\n830.25\n2,210.75\n95.5\n",
        "Bearing tests, 2024\n\nhours\n1250.5\n830.25\n\n2210.75\n95.5\n",
        "# Bearing tests\n# hours\n1250.5\n830.25\n2210.75\n95.5\n",
        "site,hours\na,1250.5\nb,830.25\nc,2210.75\nd,95.5\n",
        ",hours\n0,1250.5\n1,830.25\n2,2210.75\n3,95.5\n",
    ],
)
def test_one_numeric_column_needs_no_name(read, content):
    assert read(content, None).values.tolist() == HOURS


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "#N/A", "NaN", "null", "-", " "])
def test_missing_cells_stay_as_missing_rows(read, cell):
    np.testing.assert_array_equal(read(CLEAN.replace("830.25", cell)).values, [1250.5, np.nan, 2210.75, 95.5])


@pytest.mark.parametrize("cell", ["about 830", "#DIV/0!", "+-3", "8_30", "830 h", "2024-01-02", "10²", "0x10"])
def test_a_cell_that_is_no_number_is_named_with_its_row(read, cell):
    with pytest.raises(DataError, match="hours must hold numbers, but row 6 is") as caught:
        read("Title\n\n" + CLEAN.replace("\n2,830.25", f"\n\n2,{cell}"))
    assert cell in str(caught.value)


@pytest.mark.parametrize(
    "content, message, flag, expected",
    [
        ("hours;n\n1.250;1\n830;2\n", "row 2 is '1.250'.*--decimal", dict(decimal=","), [1250, 830]),
        ("hours;n\n1.250;1\n830;2\n", "two ways", dict(decimal="."), [1.25, 830]),
        ('hours,n\n"1,250",1\n830,2\n', "row 2 is '1,250'.*--decimal", dict(decimal="."), [1250, 830]),
        ("1,5\n2,25\n", "one number or two columns", dict(decimal=","), [1.5, 2.25]),
        ("Weight, kg\n1,5\n2,25\n", "--separator", dict(decimal=","), [1.5, 2.25]),
        ("1 250\n2 830\n", "--separator tab", dict(separator="\t"), [1250, 2830]),
        (CLEAN + "10,4387,Total\n", "Row 6 .* labelled 'Total'", dict(totals="drop"), HOURS),
        (CLEAN + "Average,1096.75,\nSum,4387,\n", "Row 6 .*--totals", dict(totals="drop"), HOURS),
        ("hours\n1\n2\n3\n4\n5\n15\n", "Row 7 .* sum of the rows above", dict(totals="keep"), [1, 2, 3, 4, 5, 15]),
        ("Tests\nhours in all\n1.5\n2.5\n", "row 2 is 'hours in all'.*--header-row", dict(header_row=2), [1.5, 2.5]),
        (CLEAN.replace("Zürich", "ぁ、").encode("shift_jis"), "--encoding", dict(encoding="shift_jis"), HOURS),
        (CLEAN + "\nSD,4.1,\nn,8,\nMax,206.8,\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (CLEAN + "\nÉcart,4.1,\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (CLEAN + ",,\n,4.1,\n,7,\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (NAMED + "\nStd. dev.,4.1\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (NAMED + "\nGemiddelde,1096.8\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (NAMED + "\n95% CI,3.2\n", "Row 7 .*--totals", dict(totals="drop"), HOURS),
        (NAMED + "SD,884.3\n", "Row 6 .*--totals", dict(totals="drop"), HOURS),
        (NAMED + "Min,95.5\nMax,2210.75\n", "Row 6 .*--totals", dict(totals="drop"), HOURS),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(read, content, message, flag, expected):
    name = "hours" if content[:4] not in ("1,5\n", "1 25", "Weig", "Test") else None
    with pytest.raises(DataError, match=message):
        read(content, name)
    assert read(content, name, **flag).values.tolist() == expected


@pytest.mark.parametrize(
    "cell, value",
    [("10%", 0.1), ("-2.5 %", -0.025), ("$2.50", 2.5), ("-$2.50", -2.5), ("£-2.50", -2.5), ("($1,250.50)", -1250.5)],
)
def test_money_and_percentages(read, cell, value):
    assert read(f"unit\thours\n1\t{cell}\n").values.tolist() == [value]


@pytest.mark.parametrize(
    "cells", ["<3.2 <3.2 <3.2 4", "$2.89 $3 $4 $5", "ND ND ND 4.5", "8kg 9kg 7kg 5kg", "1±1 2±1 2±1 3±1"]
)
def test_an_id_is_not_fitted_in_place_of_a_column_that_is_harder_to_read(read, cells):
    with pytest.raises(DataError, match="Choose a column"):
        read("id,conc\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells.split())), None)


def test_a_last_block_like_the_others_is_data(read):
    assert read(NAMED.replace("\nd,", "\n\nd,")).values.tolist() == HOURS
    assert read(NAMED.replace("d,", "Max,")).values.tolist() == HOURS


def test_text_keeps_its_letters(read):
    for encoding in ("utf-8", "utf-16", "cp1252"):
        assert read("g,y\n€ µ°,1\nGröße,2\n".encode(encoding), "g").levels == ("Größe", "€ µ°")


def test_merged_cells_fill_their_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [("Runs",), ("site", "hours"), *zip(["a", None, "b", None], HOURS), (None, 7)]:
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4", "A5:A6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "merged.xlsx")
    np.testing.assert_array_equal(read(None, "site", "merged.xlsx").values, [0, 0, 1, 1, np.nan])


def test_subtotals_are_found_but_ordinary_labels_are_not(read):
    with pytest.raises(DataError, match="Row 4 looks like a totals row"):
        read("site,hours\na,1\na,2\nSubtotal,3\n" + "b,1.5\n" * 8)
    rated = "rating,hours\nAverage,3\nGood,4\nPoor,9\nGood,1\nGood,2\nAverage,7\n"
    assert read(rated).values.tolist() == [3, 4, 9, 1, 2, 7]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "empty"),
        ("unit,hours\n", "no data"),
        (CLEAN.replace("1250.5", "1,250.5"), "Row 2 has more cells"),
        (CLEAN + "5,1.5,x\n" * 300 + "6,1,5,x\n", "Row 306 has more cells"),
        (CLEAN.replace("South", '"South'), "Row 3 has a quotation mark"),
        (CLEAN.replace("site", "Hours").replace("hours", "HOURS"), "Columns 2 and 3"),
        (CLEAN.replace("hours", "hour"), "Did you mean 'hour'"),
        (CLEAN + CLEAN, "row 6 is 'hours'"),
        (NAMED.replace("1250.5", "lost"), "row 2 is 'lost'"),
        ("bar width hours heat\n1 2.5 9\n2 3.5 9\n", "Row 1 has 4 names"),
        ("width, mm,hours,heat\n1,2.5,9\n2,3.5,9\n", "Row 1 has 4 names"),
        ("run hours heat\n1   2.5   9\n2         9\n3   3.5   9\n", "Row 3 has fewer cells"),
        ("1   2.5   9\n2         9\n3   3.5   9\n", "no column 'hours'"),
        ("run\thours\n1\t2.5\t9\n2\t3.5\t9\n", "Row 2 has more cells"),
        ("unit,hours\n1,12,5\n2,13,5\n", "Row 2 has more cells"),
        ("hours\n10%\n12\n", "% in every cell or in none"),
        ("hours\n$10\n€12\n", "one currency"),
        ("hours\n10 h\n12 h\n", "row 2 is '10 h'"),
        ("hours\n<10\n12\n", "exact numbers, but row 2"),
        ("hours,n\n01/02/2024,1\n03/02/2024,1\n", "dates or times"),
        ("hours,n\n0:03:19,1\n0:04:01,1\n", "dates or times"),
        (EUROPEAN.replace("95,5", "95.5"), "row 5 is '95.5'.*decimal marks differ"),
        (b"PK\x03\x04 broken", "not an Excel workbook"),
        (b"PAR1 broken", "cannot be read"),
        (b"\xd0\xcf\x11\xe0 old", r"\.xls format"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be unpacked"),
        ("hours" + ",x" * 20_000 + "\n", "limit is 16,384"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_fault_far_down_a_file_read_by_threads(read, monkeypatch):
    monkeypatch.setattr(text, "_PARALLEL_FROM", 0)
    rows = CLEAN + "5,1.5,x\n" * 3000 + '6,2.5,"two\nlines"\n'
    assert len(read(rows).values) == 3005
    assert len(read(CLEAN + "5,1.5,x\n" * 300 + "6,1.5," + "x" * 2_500_000).values) == 305
    with pytest.raises(DataError, match="row 3007 is 'lost'"):
        read(rows + "7,lost,x\n")
    with pytest.raises(DataError, match="row 9006 is 'café'"):
        read((CLEAN + "5,1.5,x\n" * 9000).encode() + b"6,caf\xe9,x\n")


def test_a_spoilt_first_value_is_not_taken_for_a_header(read):
    with pytest.raises(DataError, match=r"row 1 is '~0\.5'"):
        read("~0.5\n1.5\n2.5\n", None)


def test_columns_named_by_years(read):
    assert read("site,2019,2020\na,1,2\nb,3,4\n", "2020").values.tolist() == [2, 4]
    with pytest.raises(DataError, match="no column '2'"):
        read("a,b\n1,2\n3,4\n", "2")


def test_a_name_is_not_a_pattern_or_a_query(read, tmp_path):
    (tmp_path / "it's 1.csv").write_text("hours\n7\n")
    assert read(CLEAN, file="it's [1].csv").values.tolist() == HOURS
    name = "x'); DROP VIEW cells; --"
    assert read(f"{name},n\n1,2\n3,4\n", name).values.tolist() == [1, 3]


def test_labels(read):
    spaced = CLEAN.replace(",North\n2", ", North \n2") + "5,1,Zu\u0308rich\n6,1,NA\n"
    column = read(spaced, "site")
    assert column.levels == ("North", "South", "Zürich")
    np.testing.assert_array_equal(column.values, [0, 1, 2, 0, 2, np.nan])
    assert read("g,y\n007,1\n7,1\nNA,1\n10,2\n", "g", groups=["g"]).levels == ("007", "7", "10", "NA")
    assert read("g,y\n1,1\n3+,1\n2,1\n", "g", labels=["g"]).levels == ("1", "2", "3+")
    assert read("died,y\nTRUE,1\nno,1\nYes,1\n", "died").values.tolist() == [1, 0, 1]
    assert not read.notes
    read(CLEAN.replace("North\n2", "north.\n2"), "site")
    assert "'North' (row 5) and 'north.' (row 2)" in read.notes[0]


def test_excel(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the test"])
    sheet = book.create_sheet("Runs")
    for row in [["Bearing tests"], [], ["unit", "Hours "], *enumerate(HOURS)]:
        sheet.append(row)
    sheet["B5"] = "830.25"
    book.save(tmp_path / "runs.xlsx")
    assert read(None, file="runs.xlsx").values.tolist() == HOURS

    sheet["B6"] = "=B4*2"
    book.create_sheet("More").append([1.5, 2.5])
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(DataError, match=r"'Runs' and 'More'.*--sheet"):
        read(None, file="runs.xlsx")
    with pytest.raises(DataError, match=r"row 6 is '=B4\*2'"):
        read(None, file="runs.xlsx", sheet="runs")


def test_parquet(read, tmp_path):
    table = {"Hours": [*HOURS, None], "n": np.arange(5, dtype="uint8"), "ok": [True, False] * 2 + [True]}
    pd.DataFrame(table | {"site": list("ababc")}).to_parquet(tmp_path / "runs.parquet")
    np.testing.assert_array_equal(read(None, file="runs.parquet").values, [*HOURS, np.nan])
    assert read(None, "n", "runs.parquet").values.tolist() == [0, 1, 2, 3, 4]
    assert read(None, "ok", "runs.parquet").values.tolist() == [1, 0, 1, 0, 1]
    assert read(None, "site", "runs.parquet").levels == ("a", "b", "c")
