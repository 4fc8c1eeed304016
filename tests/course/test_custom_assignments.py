"""A teacher's own assignments."""

import json
import re
from pathlib import Path

import nbformat
import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "teaching.md").read_text("utf-8")
(EXAMPLE,) = re.findall(r"^````markdown\n(.*?)^````", MANUAL, re.M | re.S)
STUB = "raise NotImplementedError  # your code here"
CORRECT = "return np.polyval(rewards[::-1], gamma)"
TRUNCATED_SUM = "return np.polyval(rewards[:3][::-1], gamma)"


def write_source(source, name="mine/5_returns.md"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(source, "utf-8")


def fill_in_answer(path, answer):
    return Path(path).read_bytes().replace(STUB.encode(), answer.encode())


def run_notebook(content):
    cells = json.loads(content)["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})


def test_manual_example_generates_handout_and_grades(cli, run_grade, capsys):
    write_source("\ufeff" + EXAMPLE.replace("\n", "\r\n"))
    write_source("Notes to myself.", "mine/README.md")
    assert cli("course out --from mine")[0] == 0
    handout = Path("out/5_returns.ipynb").read_text("utf-8")
    assert "0.99" in EXAMPLE
    assert "enumerate" in EXAMPLE
    assert not re.search(r"private|0\.99|enumerate", handout)
    assert Path("out/1_online_rule.ipynb").exists()
    assert not Path("out/README.ipynb").exists()

    answers = {"right": CORRECT, "short": TRUNCATED_SUM, "wrong": "return sum(rewards)"}
    files = {
        f"set/{name}.ipynb": fill_in_answer("out/5_returns.ipynb", answer)
        for name, answer in answers.items()
    }
    for content in files.values():
        run_notebook(content)
    assert capsys.readouterr().out.splitlines() == [
        *["discounted: correct in all 2 cases"] * 2,
        "discounted: the result is 3, but should be 1.75.",
        "Case: rewards=[1, 1, 1], gamma=0.5",
    ]
    del files["set/wrong.ipynb"]
    correct, truncated = run_grade("set --from mine --assignment 5", files)
    assert (correct["marks"], correct["out_of"], correct["remarks"]) == ("1", "1", "")
    assert (truncated["marks"], truncated["feedback"]) == (
        "0",
        "discounted: it is wrong in a private case.",
    )
    assert all("pass --from DIR" in row["remarks"] for row in run_grade("set"))


def test_edited_solution_set_becomes_course(cli, run_grade, capsys):
    cli("course mine --solutions")
    for path in Path("mine").glob("[234]*"):
        path.unlink()
    source = nbformat.read("mine/1_online_rule_solution.ipynb", 4)
    for old, new in [
        ("start * (end / start) ** min", "start + (end - start) * min"),
        ("check(decayed)", "%time 1\ncheck(decayed, [(4, 2, 1, 2), (1, np.inf, 1, 2)])  # linear"),
        ("check(winner)", "check(winner, private=[(np.eye(777), np.eye(777)[776])])"),
    ]:
        (cell,) = [cell for cell in source.cells if old in cell.source]
        cell.source = cell.source.replace(old, new)
    cell.outputs = [nbformat.v4.new_output("stream", text="secret")]
    nbformat.write(source, "mine/1_online_rule_solution.ipynb")

    assert cli("course out --from mine")[0] == 0
    handout = nbformat.read("out/1_online_rule.ipynb", 4)
    assert not re.search(r"\(777|secret|SOLUTION", str(handout))
    (check_cell,) = [cell.source for cell in handout.cells if "expected=" in cell.source]
    code = "import numpy as np\nfrom somrl.course import check\n"
    code += "decayed = lambda a, b, t, T: a + (b - a) * t / T\n"
    exec(code + check_cell.replace("%time 1", ""), {})
    assert capsys.readouterr().out == "decayed: correct in all 2 cases\n"

    submission = nbformat.writes(source).replace(
        "prototypes - x) ** 2", "prototypes - x)[:99] ** 2"
    )
    (row,) = run_grade("set --from mine", {"set/a.ipynb": submission.encode()})
    assert (row["decayed"], row["marks"]) == ("1", "3")
    assert row["feedback"] == "winner: it is wrong in a private case."


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SOLUTION", "ANSWER", "would contain the answer to discounted"),
        ("# END SOLUTION", "", "must come in pairs"),
        ("private=", "privat=", "privat"),
        ("check(\n", "if True: check(\n", "must be a top-level statement"),
        ("    discounted,", "    lambda *a: discounted(*a),", "must be a top-level statement"),
        ("check(\n", "dict(a=\n", "no exercise"),
        ("return sum", "sum", "`return` is missing"),
        ("0.5)", "np.random.default_rng().random())", "need a seed"),
        ("0.99)", "'high')", "returns no numbers in case 3"),
        ("import numpy", "import numbpy", "cell 2 raised ModuleNotFoundError"),
    ],
)
def test_invalid_source_is_rejected_before_writing(cli, old, new, expected):
    assert old in EXAMPLE
    write_source(EXAMPLE.replace(old, new))
    code, _, errors = cli("course out --from mine")
    assert code
    assert "5_returns.md" in errors
    assert expected in errors
    assert not Path("out").exists()


def test_private_cases_in_variable_are_rejected(cli):
    write_source(
        EXAMPLE.replace("check(\n", "mine = [([2], 1)]\ncheck(\n").replace(
            "private=", "private=mine + "
        )
    )
    assert "students would see mine" in cli("course out --from mine")[2]


def test_changed_solution_requires_cases(cli, get_solution_cells, make_notebook):
    write_source(
        make_notebook(*get_solution_cells("1_online_rule", ("argmin", "argmax"))).decode(),
        "mine/a.ipynb",
    )
    assert "winner fails its own check" in cli("course out --from mine")[2]
