import io
import json
import zipfile

import openpyxl
import pytest

import mv3d
from mv3d.datasets import layouts, tables
from mv3d.datasets.assignment import assign
from mv3d.datasets.collections import Collection
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp

NUMBERED = ["1.stl", "2.stl", "3.stl"]


@pytest.fixture
def given(tmp_path):
    """Each source's label, split and group. A workbook is bytes, and files differ unless they are `copies`."""

    def run(sheet, sources, name=None, copies=False, **settings):
        folder = Folder.at(tmp_path / "parts")
        for source in sources:
            (path := tmp_path / "parts" / source).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("same" if copies else source)
        if sheet is not None:
            settings["labels"] = tmp_path / (name or ("list.xlsx" if isinstance(sheet, bytes) else "list.csv"))
            settings["labels"].write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
        stamps, dataset = dict.fromkeys(sources, Stamp(1, 1)), Folder.at(tmp_path / "data")
        assigned = assign(
            Collection(folder, stamps, stamps),
            dataset,
            layouts.recognise(sources, labelled=True),
            mv3d.ScanSettings(mesh_dir=tmp_path / "parts", **settings),
            {},
        )
        assigned.save(dataset)
        return [" ".join(filter(None, assigned.shapes[source])) for source in sources]

    return run


def workbook(merge=(), edit=None, **worksheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in worksheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merge:
        sheet.merge_cells(cells)
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(edited := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if edit else old.read(name))
    return edited.getvalue()


@pytest.mark.parametrize(
    "sheet",
    [
        "ID,CAD File,Category\n1,3.stl,gear\n2,1.stl,bolt\n3,2.stl,nut",
        "ID,Geometry,Category\n1,3.stl,gear\n2,1.stl,bolt\n3,2.stl,nut",
        "ID,CAD File,Category\n1,3,gear\n2,1,bolt\n3,2,nut",
        "ID,CAD File,Category\n1,3.SLDPRT,gear\n2,1.SLDPRT,bolt\n3,2.SLDPRT,nut",
        "Part Number,Description,CAD File,Part Type\nA,x,1.stl,bolt\nB,y,2.stl,nut\nC,z,3.stl,gear",
        "Qty,Part Number,File Type,Class ID,Class Name\n1,1,STL,7,bolt\n1,2,STL,8,nut\n1,3,STL,9,gear",
        "Category:,all\nJob,1\nPart,Type,Family\n1.0,STL,bolt\n2.0,STL,nut\n3.0,STL,gear",
        "Datei;Klasse\n1;bolt\n2;nut\n3;gear",
        "bolt,1.stl\nnut,2.stl\ngear,3.stl",
        "File,Group\n1,bolt\n2,nut\n3,gear",
        "file,label,Set,Test\n1,bolt,7140,pass\n2,nut,7141,fail\n3,gear,7141,pass",
    ],
)
def test_the_columns_are_chosen_by_what_they_hold(given, sheet):
    assert given(sheet, NUMBERED) == ["bolt", "nut", "gear"]


def test_row_numbers_do_not_outvote_a_few_file_names(given):
    assert given("ID,Geometry,Category\n1,3.stl,gear\n2,,bolt\n3,,nut", NUMBERED) == ["", "", "gear"]


@pytest.mark.parametrize(
    ("sheet", "cause", "choice"),
    [
        ("ID,Part,Class\n3,1,a\n1,2,b\n2,3,c", "'ID', 'Part' name different files", {"file_column": "part"}),
        ("ID,File,Class\n1,x.stl,a\n2,y.stl,b\n3,z.stl,c", "may fit them by chance", {"file_column": "ID"}),
        ("ID,File,Class\n1,,a\n2,,b\n3,,c", "may fit them by chance", {"file_column": "ID"}),
        ("File,Note,Split\n1,a,\n2,b,\n3,c,", "--label-column one of 'Note'", {"label_column": "Note"}),
        ("File,Category,Type\n1,x,a\n2,x,b\n3,y,c", "'Category', 'Type' may each be", {"label_column": "Type"}),
        ("Datei,Stoff,Art\n1,x,a\n2,x,b\n3,y,c", "--label-column one of 'Stoff', 'Art'", {"label_column": "Art"}),
    ],
)
def test_an_open_choice_is_asked_for_and_remembered(given, sheet, cause, choice):
    with pytest.raises(mv3d.UsageError, match=cause):
        given(sheet, NUMBERED)
    assert given(sheet, NUMBERED, **choice) == given(None, NUMBERED) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("heading", "train", "test"),
    [
        ("Train/Test", "Train", "TEST"),
        ("Usage", "training set", "Test Data"),
        ("Group", "train", "test"),
        ("Type", "train", "test"),
        ("is_test", "FALSE", "TRUE"),
        ("Holdout?", "no", "x"),
        ("Train", "1", "0"),
    ],
)
def test_a_column_of_splits_is_found_under_any_heading(given, heading, train, test):
    sheet = f"file,{heading},class\n1,{train},a\n2,{test},a\n3,#N/A,a"
    assert given(sheet, NUMBERED) == ["a train", "a test", "a"]


def test_a_misspelt_split_and_two_columns_of_splits_are_refused(given):
    with pytest.raises(mv3d.Mv3dError, match="line 4: the split is 'tset'"):
        given("file,label,use\n1,a,train\n2,a,test\n3,a,tset", NUMBERED)
    with pytest.raises(mv3d.Mv3dError, match="give different splits"):
        given("file,label,old,new\n1,a,train,test\n2,a,test,train", NUMBERED)


def test_a_sheet_takes_no_file_out_of_a_test_folder(given, caplog):
    sources = ["train/1.stl", "test/2.stl", "misc/3.stl", "x/Test Set/y/4.stl", "train/5.stl"]
    sheet = "file,label,split\n1,a,\n2,a,\n3,b,\n4,a,train\n5,a,test"
    assert given(sheet, sources) == ["a train", "a test", "b", "a test", "a test"]
    assert "x/Test Set/y/4.stl (line 5 says train)" in caplog.text


@pytest.mark.parametrize(
    "cell", ["#N/A", "?", "???", "-", "n/a", "#REF!", "#DIV/0!", "NaN", "TBD", "(blank)", "Unknown"]
)
def test_a_placeholder_is_no_class_and_no_group(given, cell):
    assert given(f"file,label,group\n1,{cell},\n2,nut,{cell}\n3,nail,g", NUMBERED) == ["", "nut", "nail g"]


@pytest.mark.parametrize(
    ("groups", "kept"),
    [
        (lambda label, n: "Gears" if label == "gear" else "Fasteners", set()),
        (lambda label, n: "Fasteners" if label in ("bolt", "nut") else "", set()),
        (lambda label, n: f"supplier{n % 3}", {"supplier0", "supplier1", "supplier2"}),
        (lambda label, n: "variants" if label == "gear" else "", {"variants"}),
    ],
)
def test_a_category_is_no_group(given, caplog, groups, kept):
    rows = [(f"{label}{n}", label, groups(label, n)) for label in ("bolt", "nut", "gear", "pin") for n in range(6)]
    found = given("\n".join(map(",".join, [("file", "label", "Group"), *rows])), [f"{row[0]}.stl" for row in rows])
    assert {word for text in found for word in text.split()[1:]} == kept
    assert ("taken as categories" in caplog.text) == (not kept)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (r"C:\CAD\nut1.stl,a", {"job/deep/nut1.stl": "a"}),
        (r"\\server\share\NUT1.STL,a", {"job/nut1.stl": "a"}),
        ("C:\\old\\1.stl,a\nC:\\new\\1.stl,b", {"x/new/1.stl": "b"}),
        ("bolt/1.stl,a\nbolt/2.stl,a", {"nut/1.stl": "", "bolt/2.stl": "a"}),
        ("1.obj,a\n1.stl,b", {"1.stl": "b"}),
        ("1,a", {"stl/1.stl": "a", "obj/1.obj.gz": "a", "1.zip/1.stl": "a"}),
        ("1,a", {"1.stl": "a", "obj/1.obj": "a"}),
        ("1,a", {"1.stl": "a", "other/1.stl": ""}),
        ("m4\u00a0nut,a", {"m4 nut.stl": "a"}),
        ("1.obj,a", {"1.obj.gz": "a"}),
        ("bolt/1.stl,a\nnut/1.stl,b", {"bolt.zip/1.stl": "a", "nut/all.zip/1.stl": "b"}),
        ("kit.zip,a\n2,b", {"kit.zip/1.stl": "a", "kit.zip/2.stl": "b", "kit.zip/3.stl": "a"}),
        ("1,a\nx/1,b", {"x/1.stl": "b", "y/1.stl": "a"}),
        ("1,a\n1,a", {"x/1.stl": "a", "y/1.stl": "a"}),
    ],
)
def test_a_name_finds_its_files(given, rows, expected):
    assert given(f"file,label\n{rows}", list(expected)) == list(expected.values())


def test_namesakes_share_a_row_only_if_they_are_copies(given):
    sources, sheet = ["job/1.stl", "backup/1.stl", "job/1.obj"], "file,label\n1,nut"
    assert given(sheet, sources, copies=True) == ["nut"] * 3
    with pytest.raises(mv3d.Mv3dError, match="line 2: 1 could be backup"):
        given(sheet, sources)


def test_a_stored_list_of_format_1_is_read(given, tmp_path):
    rows = [[2, "1", "nut", "test", "g", "", ""], [3, "2", "#N/A", "", "", "", ""]]
    Folder.at(tmp_path / "data").write("labels.json", json.dumps({"format_version": 1, "rows": rows}).encode())
    assert given(None, NUMBERED) == ["nut test g", "", ""]


def test_a_workbook_has_titles_numbers_merged_cells_and_other_worksheets(given):
    sheet = workbook(
        Notes=[["Revision", "Author"], [1, "Ann"]],
        hidden=[["File", "Class"], [7, "old"]],
        Parts=[["Parts list"], [], [None, "Class", "File"], [None, "hex\nbolt", 7], [None, None, 8.0], [None, 10, 9]],
        merge=["A1:C1", "B4:B5"],
    )
    assert given(sheet, ["007.stl", "8.stl", "9.stl"]) == ["hex bolt", "hex bolt", "10"]


def test_worksheets_are_joined_and_their_names_give_splits(given):
    train, test = [["file", "label"], [1, "a"]], [["label", "file"], ["b", 2]]
    assert given(workbook(Train=train, Test=test), NUMBERED) == ["a train", "b test", ""]
    with pytest.raises(mv3d.Mv3dError, match="lines 2 of 'Old' and 2 of 'New' disagree"):
        given(workbook(Old=train, New=[["file", "label"], [1, "b"]]), NUMBERED)


def test_a_formula_gives_its_stored_result_or_an_error(given):
    def calculate(xml):
        return (
            xml.replace(b'<c r="B2">', b'<c r="B2" t="str">')
            .replace(b"<v></v>", b"<v/>")
            .replace(b"<v />", b"<v/>")
            .replace(b"<v/>", b"<v>nut</v>")
        )

    rows = [["file", "label"], [1, '=LOWER("NUT")'], [2, "#N/A"], [3, "bolt"]]
    assert given(workbook(Parts=rows, edit=calculate), NUMBERED) == ["nut", "", "bolt"]
    with pytest.raises(mv3d.Mv3dError, match="line 2: a formula has no result"):
        given(workbook(Parts=rows), NUMBERED)


def test_a_merged_range_costs_no_more_than_its_rows(given):
    rows = [["file", "label"], [1, "a"], [2]]
    sheet = workbook(Parts=rows, merge=["B2:B3"], edit=lambda xml: xml.replace(b"B2:B3", b"B2:XFD1048576"))
    assert given(sheet, NUMBERED) == ["a", "a", ""]


@pytest.mark.parametrize(
    ("name", "cause"), [("a.xls", "Save it as XLSX"), ("a.ods", "Save it as XLSX"), ("a.xlsx", "damaged")]
)
def test_other_files_get_a_remedy(given, name, cause):
    with pytest.raises(mv3d.Mv3dError, match=cause):
        given(b"\xd0\xcf\x11\xe0", NUMBERED, name)


@pytest.mark.parametrize("limit", ["MAX_WORKBOOK_BYTES", "MAX_CELLS"])
def test_a_workbook_past_a_limit_is_refused(given, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(mv3d.Mv3dError, match="too large"):
        given(workbook(Parts=[["file", "label"], [1, "a"]]), NUMBERED)
