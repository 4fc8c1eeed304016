"""Files become CSV rows. No code is run: test_grader.py tests the grades themselves."""

from pathlib import Path

import pytest

from somrl.course.grading import submission, submission_discovery

pytestmark = pytest.mark.usefixtures("mock_grading")


def get_columns(rows, *names):
    return sorted(tuple(row[name] for name in names) for row in rows)


def test_gradebook_has_row_for_every_file_except_ignored(run_grade, make_notebook, answer_notebook):
    files = {
        "élève 1/Untitled (2).IPYNB": make_notebook(
            "def winner():\r\n  return 0", encoding="utf-8-sig"
        ),
        "__name.ipynb": answer_notebook,
        "__ann/.draft.ipynb": answer_notebook,
        "=1+1.ipynb": make_notebook("print('hello')"),
        "long.ipynb": make_notebook("#" * (submission.MAX_CODE_LENGTH + 1)),
        "cut.ipynb": b'{"cells": [',
        "odd.ipynb": b'{"cells": [3]}',
        "work.zip": b"",
        "huge.ipynb": bytes(submission_discovery.MAX_FILE_BYTES + 1),
    }
    ignored = [".ipynb_checkpoints/old.ipynb", "__MACOSX/a.ipynb", "._a.ipynb", ".DS_Store"]
    files |= dict.fromkeys(ignored, answer_notebook)
    rows = run_grade("'week 3'", {f"week 3/{name}": content for name, content in files.items()})
    assert {r["submission"]: (r["student"], r["marks"], r["remarks"][:7]) for r in rows} == {
        "élève 1/Untitled (2).IPYNB": ("élève 1", "4", ""),
        "__name.ipynb": ("__name", "4", ""),
        "__ann/.draft.ipynb": ("__ann", "4", ""),
        "'=1+1.ipynb": ("'=1+1", "", "it defi"),
        "long.ipynb": ("long", "", "more th"),
        "cut.ipynb": ("cut", "", "corrupt"),
        "odd.ipynb": ("odd", "", "corrupt"),
        "work.zip": ("work", "", "not a n"),
        "huge.ipynb": ("huge", "", "larger "),
    }


@pytest.mark.parametrize(
    ("name", "student", "identifier", "remarks"),
    [
        ("Zoë O'Neil_4711_assignsubmission_file_/a_1_2_b.ipynb", "Zoë O'Neil", "4711", ""),
        ("Li Wei_12_assignsubmission_file/work/a.ipynb", "Li Wei", "12", ""),
        ("Li Wei_12_assignsubmission_file_1_online_rule.ipynb", "Li Wei", "12", ""),
        ("Default group_assignsubmission_file/a.ipynb", "Default group", "", ""),
        ("doejane_501_90210_1_online_rule-1.ipynb", "doejane", "501", ""),
        ("doejane_501_90210_SO_LATE_1_2_a.ipynb", "doejane", "501", ""),
        ("doejane_LATE_501_90210_1_online_rule.ipynb", "doejane", "501", "submitted late"),
        ("anon_aB3xZ_90210_1_online_rule.ipynb", "anon", "aB3xZ", ""),
        ("LATE_anon_aB3xZ_90210_a.ipynb", "anon", "aB3xZ", "submitted late"),
        ("शर्माप्रिया_101_9001_hw.ipynb", "शर्माप्रिया", "101", ""),
        ("ใจดีสมชาย_LATE_102_9002_hw.ipynb", "ใจดีสมชาย", "102", "submitted late"),
        ("doejane_501_90210_Li Wei_12_assignsubmission_file.ipynb", "doejane", "501", ""),
        ("Participant_12_assignsubmission_file/a.ipynb", "Participant 12", "12", ""),
        ("ann\\1_online_rule.ipynb", "ann", "", ""),
        ("../../ann.ipynb", "ann", "", ""),
    ],
)
def test_sender_is_parsed_from_file_name(
    make_zip, run_grade, answer_notebook, name, student, identifier, remarks
):
    rows = run_grade("all.zip", {"all.zip": make_zip({name: answer_notebook})})
    assert get_columns(rows, "student", "student_id", "remarks") == [(student, identifier, remarks)]
    assert sorted(path.name for path in Path().iterdir()) == ["all.zip", "marks-feedback"]


def test_nested_zip_is_opened(make_zip, run_grade, answer_notebook):
    student_zip = make_zip(
        {
            "mine/a.ipynb": answer_notebook,
            "mine/b.ipynb": answer_notebook,
            "__MACOSX/._a.ipynb": b"",
        }
    )
    files = {
        "week_2027_01_05/doejane_5_6_a.zip": student_zip,
        "week_2027_01_05/liwei_7_text.html": b"",
        "week_2027_01_05/bo.ipynb": answer_notebook,
    }
    assert get_columns(
        run_grade("all.zip", {"all.zip": make_zip(files)}), "student", "marks", "remarks"
    ) == [
        ("bo", "4", ""),
        *[("doejane", "4", "one of 2 notebooks from this student")] * 2,
        ("liwei", "", "not a notebook: its name does not end in .ipynb"),
    ]


def test_zip_with_unflagged_names_and_corrupt_member_is_read(make_zip, run_grade, answer_notebook):
    content = make_zip({"zoXX_1_2_a.ipynb": answer_notebook, "bo.ipynb": answer_notebook})
    content = content.replace(b"zoXX_1_2_a", "zoë_1_2_a".encode())
    offset = content.index(b"bo.ipynb") + 30
    rows = run_grade("all.zip", {"all.zip": content[:offset] + b"\xff" * 8 + content[offset + 8 :]})
    assert get_columns(rows, "student", "marks") == [("bo", ""), ("zoë", "4")]
    assert rows[0]["remarks"].startswith("could not be read")


def test_mixed_assignments_are_flagged_or_filtered(cli, run_grade, make_notebook, answer_notebook):
    other_notebook = make_notebook("def td_target(): return 0")
    rows = run_grade(
        "set",
        {
            "set/a.ipynb": answer_notebook,
            "set/b.ipynb": answer_notebook,
            "set/c.ipynb": other_notebook,
        },
    )
    flag = "graded as 3_q_learning, among mixed assignments (2 of 1_online_rule, 1 of 3_q_learning)"
    assert [row["remarks"] for row in rows] == ["", "", flag]
    for name in "1", "1_Online_Rule.ipynb":
        *_, last = rows = run_grade(f"set --assignment {name}")
        assert [row["marks"] for row in rows] == ["4", "4", ""]
        assert last["remarks"] == "it looks like 3_q_learning, not 1_online_rule"
    Path("set/b.ipynb").unlink()
    assert "warning: mixed assignments (1 of" in cli("grade set --out other.csv")[2]
    assert "did you mean '3_q_learning'" in cli("grade set --assignment qlearning")[2]


DOWNLOADS = [
    ["Zoë de Wit_11_assignsubmission_file/a.ipynb", "Li Wei_12_assignsubmission_file/a.ipynb"],
    ["dewitzoë_11_900_a.ipynb", "weili_12_901_a.ipynb"],
    ["zoe_de_wit week 3.ipynb", "LiWei/a.ipynb"],
]
ROSTERS = [
    "Zoë de Wit\nLi Wei\n\nBo Kim\n",
    "de Wit, Zoë\r\nWei, Li\r\nKim, Bo",
    "\ufeffStudent\nZoë de Wit\nLi Wei\nBo Kim\n",
    "Class of 2027\n\nFIRST NAME;Surname;ID number\nZoë;de Wit;12\nLi;Wei;11\nBo;Kim;3\n;;\n",
    "Name\tSurname\nZoë\tde Wit\nLi\tWei\nBo\tKim\n",
    'Identifier,"Full name"\n"Participant 11",Zoë de Wit\n"Participant 12",Li Wei\n,Bo Kim\n',
    'Student,ID,SIS User ID\n    Points Possible,,\n"de Wit, Zoë",11,\n"Wei, Li",12,\n'
    '"Kim, Bo",13,\n"Student, Test",14,\n',
    "LastName,FirstName,ID,Section\n,,,\n    Points Possible,,,\nde Wit,Zoë,11,A\nWei,Li,12,A\n"
    "Kim,Bo,13,A\nStudent,Test,14,A\n",
    "id,name\n11,Zoë de Wit\n12,Li Wei\n13,Bo Kim\nTotal,3\n,Average\n",
    "Zoë de Wit\nLi Wei\nBo Kim\nTotal students: 3\n",
]


@pytest.mark.parametrize("roster", ROSTERS)
def test_roster_adds_row_for_missing_submission(make_zip, run_grade, answer_notebook, roster):
    for download in DOWNLOADS:
        files = {
            "all.zip": make_zip(dict.fromkeys(download, answer_notebook)),
            "class.csv": roster.encode(),
        }
        *present, absent = run_grade("all.zip --roster class.csv", files)
        assert get_columns(present, "marks", "remarks") == [("4", "")] * 2
        for row in present:
            assert ("Zoë" in row["student"]) == ("wit" in row["submission"].lower())
        assert absent["student"] in ("Bo Kim", "Kim, Bo")
        assert (absent["marks"], absent["remarks"]) == ("", "no submission")


def test_roster_disambiguates_same_name_by_id(make_zip, run_grade, answer_notebook):
    names = [
        "liwei_2_9_a.ipynb",
        "kimbo_7_9_a.ipynb",
        "zed_8_9_a.ipynb",
        "al27/a.ipynb",
        "x_6_9_a.ipynb",
    ]
    roster = b"name,id,email\nWei Li,1\nWei Li,2\nBo Kim,3\nBo Kim,4\nAnn Lee,5,al27@x.org\nCy,6"
    files = {"all.zip": make_zip(dict.fromkeys(names, answer_notebook)), "class.csv": roster}
    rows = run_grade("all.zip --roster class.csv", files)
    assert get_columns(rows, "student", "student_id", "remarks") == [
        ("Ann Lee", "5", ""),
        ("Bo Kim", "3", "no submission, unless kimbo_7_9_a.ipynb is theirs"),
        ("Bo Kim", "4", "no submission, unless kimbo_7_9_a.ipynb is theirs"),
        ("Cy", "6", "matched to the roster by id alone"),
        ("Wei Li", "1", "no submission"),
        ("Wei Li", "2", ""),
        ("kimbo", "7", "could be from Bo Kim or Bo Kim"),
        ("zed", "8", "not on the roster"),
    ]


def test_roster_treats_repeated_name_as_two_students(run_grade, answer_notebook):
    files = {"set/Bo Kim.ipynb": answer_notebook, "class.txt": b"Bo Kim\nBo Kim"}
    assert [row["marks"] for row in run_grade("set --roster class.txt", files)] == ["4", "", ""]


def test_group_submission_is_credited_to_each_member(run_grade, make_zip, answer_notebook):
    groups = ["Group A_12", "Ramp;D 1.1_14", "Group Z_15"]
    names = [f"{group}_assignsubmission_file/a.ipynb" for group in groups]
    roster = (
        b"Identifier,Full name,Group\nParticipant 10,Ann,Group A\nParticipant 11,Bo,Group A\n"
        b"Participant 12,Cy,Group B\nParticipant 13,Di,R&D_1.1\nParticipant 15,Ed,R&D_11\n"
    )
    files = {"all.zip": make_zip(dict.fromkeys(names, answer_notebook)), "class.csv": roster}
    rows = run_grade("all.zip --roster class.csv", files)
    assert get_columns(rows, "student", "student_id", "marks", "remarks") == [
        ("Ann", "10", "4", "submitted by the group Group A"),
        ("Bo", "11", "4", "submitted by the group Group A"),
        ("Cy", "12", "", "no submission"),
        ("Di", "13", "4", "submitted by the group R&D_1.1"),
        ("Ed", "15", "", "no submission"),
        ("Group Z", "15", "4", "not on the roster"),
    ]


def test_anonymous_worksheet_is_read(run_grade, answer_notebook):
    files = {
        "set/Participant_7_assignsubmission_file/a.ipynb": answer_notebook,
        "class.csv": b"Identifier,Status,Grade\nParticipant 7,Submitted,\nParticipant 77,,\n",
    }
    assert get_columns(run_grade("set --roster class.csv", files), "student", "remarks") == [
        ("Participant 7", ""),
        ("Participant 77", "no submission"),
    ]


def test_platform_id_outranks_name(run_grade, answer_notebook):
    roster = b"Student,ID,SIS Login ID\nAnn Lee,1.0,\nBo Kim,2.0,"
    files = {"set/kimbo_1_9_a.ipynb": answer_notebook, "class.csv": roster}
    rows = run_grade("set --roster class.csv", files)
    assert get_columns(rows, "student", "marks") == [("Ann Lee", "4"), ("Bo Kim", "")]


def test_symbolic_link_is_not_graded(run_grade, answer_notebook):
    Path("set").mkdir()
    Path("set/bo.ipynb").symlink_to("ann.ipynb")
    assert get_columns(
        run_grade("set", {"set/ann.ipynb": answer_notebook}), "marks", "remarks"
    ) == [
        ("", "could not be read: it is a symbolic link"),
        ("4", ""),
    ]


@pytest.mark.parametrize(
    ("roster", "expected"),
    [
        (b"name\n", "lists no students"),
        ("Zoë".encode("cp1252"), "save it as CSV UTF-8"),
        (b"Nom;Classe\nKim;3", "needs headings"),
        (b"name,id\nKim, Bo,3", "line 2 has more cells"),
    ],
)
def test_invalid_roster_is_rejected(cli, answer_notebook, roster, expected):
    Path("a.ipynb").write_bytes(answer_notebook)
    Path("class.csv").write_bytes(roster)
    code, _, errors = cli("grade . --roster class.csv")
    assert code
    assert expected in errors


def test_invalid_source_is_rejected_before_grading(make_zip, cli, answer_notebook, monkeypatch):
    Path("all.zip").write_bytes(
        make_zip({"a.ipynb": answer_notebook, "b.zip": make_zip({"b.ipynb": answer_notebook})})
    )
    Path("cut.zip").write_bytes(Path("all.zip").read_bytes()[:-30])
    Path("empty").mkdir()
    Path("marks.csv").write_text("corrected")
    assert "is not a directory" in cli("grade nowhere")[2]
    assert "valid zip" in cli("grade cut.zip")[2]
    assert "no notebooks" in cli("grade empty")[2]
    assert "already exists" in cli("grade all.zip")[2]
    monkeypatch.setattr(submission_discovery, "MAX_TOTAL_BYTES", 2 * len(answer_notebook))
    assert "grade it in parts" in cli("grade all.zip")[2]
    monkeypatch.setattr(submission_discovery, "MAX_FILES", 1)
    assert "more than 1 files" in cli("grade all.zip")[2]
    assert Path("marks.csv").read_text() == "corrected"
