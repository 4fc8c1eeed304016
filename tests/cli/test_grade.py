import codecs
from pathlib import Path


def test_grade_writes_utf8_with_byte_order_mark(cli):
    Path("week 3").mkdir()
    Path("week 3/Zoë.ipynb").touch()
    assert cli("grade 'week 3'")[0] == 0
    content = Path("marks.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8 + b"student,")
    assert "Zoë".encode() in content


def test_grade_help_warns_that_it_runs_code(cli):
    assert "runs their code" in cli("grade --help")[1]
