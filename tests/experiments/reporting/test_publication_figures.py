import re

from matplotlib.text import Text

from somrl.experiments.reporting import charts, publication_figures


def make_corridor(label, reward_scale, **settings):
    return {
        "id": "custom_components:Corridor-v0",
        "label": label,
        "args": {"reward_scale": reward_scale},
    } | settings


def test_figures_fit_column_and_tables_use_booktabs(run_comparison):
    tasks = [make_corridor("a_1", 1, check_every=0), make_corridor("b", -1, score_range=[-5, 0])]
    long = {"label": "a label of many words, & some 100% too many", "agent": "random"}
    comparison = run_comparison(
        environments=tasks,
        contenders=[long, "custom_components:select_by_sign"],
        seeds=2,
        report=True,
    )
    names = ["aggregate", "profiles", "a_1-final", "b-seconds", "b-steps", "b-final"]
    for name, figure in publication_figures.iter_figures(
        comparison, charts.assign_styles(comparison.scores)
    ):
        pdf = (comparison.folder / f"figures/{names.pop(0)}.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 234 " in pdf
        assert b"/Type3" not in pdf
        assert 'width="234pt"' in (comparison.folder / f"figures/{name}.svg").read_text("utf-8")
        bounding_box = figure.draw_without_rendering() or figure.get_tightbbox()
        assert 0 <= bounding_box.x0 < bounding_box.x1 <= 3.25
        assert figure.axes[0].get_position().width > 0.4
        assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 8
    assert not names
    assert "Over 2 environments" in (comparison.folder / "report.html").read_text("utf-8")
    for name in "summary", "aggregate":
        table = (comparison.folder / f"{name}.tex").read_text("utf-8")
        assert re.search(r"\\toprule.*\\midrule.*\\& some 100\\%.*\\bottomrule", table, re.DOTALL)
