from operator import add
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("mock_grading")

WORKSHEET = """\
Identifier,"Full name",Status,Grade,"Maximum grade","Last modified (grade)","Feedback comments"
"Participant 1",=Ann,Submitted,,"50,00",-,
"Participant 2",Bo,Submitted,10.00,"50,00","Monday, 4 January 2027, 9:00 AM",- good
"Participant 3",Cy,No submission,,"50,00",-,
"""
GRADEBOOK = """\
Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (70),Quiz (71),Quiz (72),Current Score
,,,,,Manual Posting,,,
    Points Possible,,,,,10.00,5.00,5.00,(read only)
"Lee, Ann",1,s1,ann,A,,4.00,,80
"Kim, Bo",2,s2,bo,A,,3.00,,60
"Wu, Cy",3,s3,cy,A,9.00,,,90
"""


@pytest.fixture
def partial_notebook(make_notebook):
    return make_notebook("winner_feedback = 'wrong'", "def winner(): return 0")


def read_lines(name):
    return Path("marks-feedback", name).read_text("utf-8-sig").splitlines()


@pytest.mark.parametrize(("options", "marks"), [("", (50, 37.5)), ("--points 40", (40, 30))])
def test_moodle_worksheet_is_scaled(run_grade, answer_notebook, partial_notebook, options, marks):
    files = {
        "set/=Ann_1_assignsubmission_file/a.ipynb": answer_notebook,
        "set/Bo_2_assignsubmission_file/a.ipynb": partial_notebook,
        "class.csv": WORKSHEET.encode(),
    }
    run_grade(f"set --roster class.csv {options}", files)
    assert read_lines("moodle-worksheet.csv") == [
        "Identifier,Full name,Grade,Last modified (grade)",
        f"Participant 1,'=Ann,{marks[0]},",
        f'Participant 2,Bo,{marks[1]},"Monday, 4 January 2027, 9:00 AM"',
    ]
    assert all(Path(name).read_bytes() == content for name, content in files.items())


def test_moodle_scale_gets_no_worksheet(run_grade, answer_notebook):
    roster = WORKSHEET.replace("Maximum grade", "Scale").encode()
    run_grade("set --roster class.csv", {"set/Bo.ipynb": answer_notebook, "class.csv": roster})
    assert "expects a scale" in run_grade.warnings
    assert not Path("marks-feedback/moodle-worksheet.csv").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--column 'Week 1'", ["Week 1 (70)", "10", "7.5"]),
        ("--column 72 --points 4", ["Quiz (72)", "5", "3"]),
        ("", ["1_online_rule", "4", "3"]),
    ],
)
def test_canvas_gradebook_has_one_column(run_grade, partial_notebook, options, expected):
    files = {"set/kimbo_2_9_a.ipynb": partial_notebook, "class.csv": GRADEBOOK.encode()}
    run_grade(f"set --roster class.csv {options}", files)
    prefixes = "Student,ID,Section,", "Points Possible,,,", '"Kim, Bo",2,,'
    assert read_lines("canvas-gradebook.csv") == list(map(add, prefixes, expected, strict=True))


def test_doubtful_marks_are_not_exported(
    run_grade, make_notebook, answer_notebook, partial_notebook
):
    files = {
        "set/ann_1_8_a.ipynb": answer_notebook,
        "set/ann_LATE_1_9_copy.ipynb": answer_notebook,
        "set/bo_2_8_a.ipynb": answer_notebook,
        "set/bo_2_9_draft.ipynb": partial_notebook,
        "set/cy_3_9_a.ipynb": make_notebook("def td_target(): return 0"),
        "set/di_4_9_a.ipynb": b"",
    }
    run_grade("set", files)
    assert read_lines("canvas-gradebook.csv")[2:] == ["ann,1,,4"]
    assert "no mark to upload for bo; cy; di:" in run_grade.warnings


@pytest.mark.parametrize(
    ("roster", "options", "expected"),
    [
        (GRADEBOOK, "--column Quiz", "matches Quiz (71) and Quiz (72)"),
        (GRADEBOOK, "--column 'Week 2'", "unknown column 'Week 2'"),
        (GRADEBOOK.replace("10.00", ""), "--column 70", "no Points Possible for Week 1 (70)"),
        (WORKSHEET, "--column 70", "needs Canvas's gradebook"),
        (WORKSHEET, "--points 60", "maximum grade is 50"),
        (WORKSHEET.replace("50,00", "1,000"), "", "maximum grade is '1,000'"),
    ],
)
def test_invalid_option_is_rejected_before_grading(cli, roster, options, expected):
    Path("class.csv").write_text(roster)
    assert expected in cli(f"grade . --roster class.csv {options}")[2]
