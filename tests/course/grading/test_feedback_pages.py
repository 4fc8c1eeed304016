from pathlib import Path
from zipfile import ZipFile

import pytest
from nbformat.v4 import new_markdown_cell

pytestmark = pytest.mark.usefixtures("mock_grading")

FEEDBACK = "the winner is <b>0</b>.\nLikely mistake: it is the furthest.\nCase: x=[3.0]"


def read_pages(directory="marks-feedback"):
    return {path.name: path.read_text("utf-8") for path in Path(directory, "pages").iterdir()}


def test_page_shows_case_and_keeps_students_text_as_text(run_grade, make_notebook, make_zip):
    cells = [f"winner_feedback = {FEEDBACK!r}", "def winner(): return 0"]
    notebook = make_notebook(*cells, new_markdown_cell("=1+1 <script>\n\x1b"))
    files = {"all.zip": make_zip({"<img>/a.ipynb": notebook, "img/a.ipynb": b"{"})}
    rows = run_grade("all.zip", files)
    assert rows[0]["written_answer_1"] == "'=1+1 <script>  "
    assert (
        rows[0]["feedback"] == "winner: the winner is <b>0</b>. Likely mistake: it is the furthest."
    )
    pages = read_pages()
    page = pages["001 img.html"]
    for text in "3 of 4", "Likely mistake: it is the furthest.", "x=[3.0]", "=1+1 &lt;script&gt;":
        assert text in page
    assert not any(text in page for text in ("<b>", "<script", "<img", "\x1b"))
    assert "corrupt, or not a notebook" in pages["002 img.html"]


def test_page_names_no_other_student(run_grade, answer_notebook):
    files = {"set/Kim.ipynb": answer_notebook, "class.csv": b"name,login\nBo Kim,kim\nJo Kim,kim"}
    assert "Jo Kim" in run_grade("set --roster class.csv", files)[0]["remarks"]
    ((_, page),) = read_pages().items()
    assert "Jo Kim" not in page


def test_moodle_zip_has_id_in_second_field(run_grade, make_zip, answer_notebook):
    senders = ["~a_b.._11", "शर्मा_12", "Group A_13", "Default group"]
    names = [f"{sender}_assignsubmission_file/a.ipynb" for sender in senders]
    roster = b"Identifier,Full name,Group\nParticipant 1,Ann,Group A\nParticipant 2,Bo,Group A"
    files = {"all.zip": make_zip(dict.fromkeys(names, answer_notebook)), "class.csv": roster}
    run_grade("all.zip --roster class.csv", files)
    assert "no Moodle id, such as Default group" in run_grade.warnings
    assert {"Ann", "Bo"} < {name[4:-5] for name in read_pages()}
    with ZipFile("marks-feedback/moodle-feedback.zip") as archive:
        assert archive.namelist() == [
            f"{sender}_assignsubmission_file_feedback.html"
            for sender in ("Group A_13", "a b_11", "शर्मा_12")
        ]
        assert archive.read(archive.namelist()[0]).count(b"4 of 4") == 1


def test_earlier_feedback_is_kept_and_not_graded(run_grade, answer_notebook):
    run_grade(".", {"ann_1_2_a.ipynb": answer_notebook})
    Path("marks-feedback/pages/001 ann.html").write_text("edited")
    assert len(run_grade(".")) == 1
    assert read_pages() == {"001 ann.html": "edited"}
    assert "4 of 4" in read_pages("marks-2-feedback")["001 ann.html"]
