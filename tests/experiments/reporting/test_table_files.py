import csv

import pytest

from somrl.experiments.reporting.table_files import write_csv


@pytest.mark.parametrize(
    "prefix", ["", "\r", "\n", "\r\n", "\t", " ", "\0", "\xa0", "\ufeff", "\u200b"]
)
def test_write_csv_escapes_formulas(tmp_path, prefix):
    labels = [f"{prefix}{sign}1+1" for sign in "=+-@\uff1d\uff0b\uff0d\uff20"]
    harmless = ["a\r=1+1", "a=1", ""]
    write_csv(tmp_path / "t.csv", [{"=x": label, "n": -1} for label in labels + harmless])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert rows == [
        ["'=x", "n"],
        *([text, "-1"] for text in [*map("'{}".format, labels), *harmless]),
    ]
