import csv
import re


def test_report_is_self_contained_and_escapes_labels(
    run_comparison, make_faulty_contender, tmp_path
):
    labels = ["=1+1", "../../<script>$\\x$"]
    contenders = [
        {"label": labels[0], "settings": {"maps": 2}},
        make_faulty_contender("raise") | {"label": labels[1]},
    ]
    directory = run_comparison(
        contenders=contenders, title="<i>custom", report=True, pictures=True
    ).folder
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert not re.search("<script|<i>|<b>broken", page)
    assert "&lt;i&gt;custom" in page
    assert "1 run failed" in page
    assert "somrl compare" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.count("<img") == 3 + 4 + 3  # the charts, the maps, and the grid with no U-matrix
    assert (directory / "curves.png").read_bytes().startswith(b"\x89PNG")
    with (directory / "summary.csv").open() as file:
        assert [row["contender"] for row in csv.DictReader(file)] == ["'=1+1", labels[1]]
    assert len(list(directory.glob("runs/*/*/*/result.json"))) == 6
