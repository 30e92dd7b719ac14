"""Files as people and spreadsheets save them give the clean file's numbers, or an error that names the cause."""

import numpy as np
import pytest

import misspec_jax as mj
from misspec_jax.batch.point_file import read_point_file

PARAMS = {"self_image": 1.0, "returns": 1.0, "c": 1.0, "C": 1.0, "cost": [7.0, 8.0]}
MODEL = mj.Game(mj.Game.from_payoffs(np.eye(2), np.eye(2)).players, PARAMS, {"cost": ["Zürich", "south"]})
CLEAN = "self_image,returns\n1.5,-2\n0.125,1234.5\n"


def read(tmp_path, content, **options):
    (path := tmp_path / "points.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: x.tolist() for name, x in read_point_file(MODEL, path, **options).items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "Prévisions\nself_image;returns\n1,5;-2\n0,125;1234,5\n".encode("cp1252"),
        "self_image;returns\n1,5;-2\n0,125;1\xa0234,5",
        "sep=;\nself_image;returns;\n1,5;-2;\n;;\n0,125;1.234,5;\n;;",
        'Returns\nExported,2024\n\n Self Image , RETURNS\n1.5e0, \u22122\n   \n12.5%, "1,234.5"\n',
        ',self_image,returns,# note\n0,1.5,-2,"first,\nof two"\n1,.125,1234.5,\n',
    ],
)
def test_forms_of_one_table(tmp_path, content):
    assert read(tmp_path, content) == {"self_image": [1.5, 0.125], "returns": [-2, 1234.5]}


def test_lone_columns_entries_and_letter_case(tmp_path):
    assert read(tmp_path, "returns\n1,5\n2,125\ninf") == {"returns": [1.5, 2.125, np.inf]}
    assert read(tmp_path, "C,c\n1.234,2") == {"C": [1.234], "c": [2]}
    assert read(tmp_path, "cost[zürich]\n1\n2") == {"cost": [[1, 8], [2, 8]]}
    assert read(tmp_path, "cost[1],cost[0]\n1,2") == {"cost": [[2, 1]]}


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_the_decimal_mark_settles_a_doubt(tmp_path, decimal, value):
    assert read(tmp_path, "c;returns\n1.234;2", decimal=decimal)["c"] == [value]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nc,retruns\n1,2", "row 3, column 2: Unknown parameter 'retruns'. Did you mean 'returns'"),
        ("Title\nx;y\n1,5;2,5", "row 2, column 1: Unknown parameter 'x'"),
        ("c,returns\n1,2\n\n#N/A,3", "row 4, column 'c': '#N/A' is not a number"),
        ("c,returns\n1,nan", "'nan' is not a number"),
        ("c,returns\n1,10²", "'10²' is not a number"),
        ("c,returns\n1,1e999", "'1e999' is not a number"),
        ("c,returns\n1,1 2", "'1 2' is not a number"),
        ("c,returns\n1,2\n3", "row 3, column 'returns': the cell is empty"),
        ("c,returns\n1,5,2", "row 2: '2' is in column 3, which has no name"),
        (",returns\n5,2", "'5' is in column 1, which has no name"),
        ("c;returns\n1.234;2", "row 2, column 'c': '1.234' could be 1.234 or 1234"),
        ("c;returns\n1.234;2,5", "'1.234' could be"),
        ('c,returns\n"1,234",2', "'1,234' could be"),
        ("c;returns\n1.5;2,5", "'2,5' has a decimal comma, but '1.5' in row 2"),
        ("returns,Returns\n1,2", "two columns for 'returns'"),
        ("c_\n1", "could be 'c' or 'C'"),
        ("cost\n1", r"'cost' is an array.*cost\[0\]"),
        ("cost[1],cost[south]\n1,2", "the same entry"),
        ("c,5\nself_image,returns\n1,2", "row 1: there are values above the header"),
        ('c,# note\n1,"open\n2,x', "row 2: a quotation mark"),
        ("returns\n1\xa0234,5".encode("cp1252"), "row 2.*save it as CSV UTF-8"),
        ("# c,returns\n1,2", "'# c' may be a header or a note"),
        ("1,2\n3,4", "no header"),
        ("c,returns\n", "no values"),
        ("", "is empty"),
        (b"PK\x03\x04\x14\x00\x06\x00", "save it as CSV"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(mj.ModelError, match=message):
        read(tmp_path, content)
