"""Each notebook runs, and its results support the claims in its text."""

import re
import warnings
from pathlib import Path

import nbformat
import numpy as np
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient
from scipy.stats import spearmanr

from somrl.course.exercises import ASSIGNMENTS

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {path.stem[0]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
# An absolute path, a memory address, a duration or a progress bar.
UNREPRODUCIBLE_TEXT = re.compile(r"(?<!\w)/\w+/|0x[0-9a-f]{6}|\d ?(s|ms|seconds)\b|[\r\x1b━]")


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Run a notebook and return its variables. It must plot, not warn, and leave no file.

    It runs in this process, since a kernel of its own would load every library again.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pyplot, "show", lambda: None)
    pyplot.switch_backend("agg")

    def execute_cells(notebook):
        if isinstance(notebook, str):
            notebook = nbformat.read(NOTEBOOKS[notebook], 4)
        namespace, figure_count = {"__name__": "__main__"}, 0
        with warnings.catch_warnings(record=True) as caught:
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    exec(cell.source, namespace)
                for number in pyplot.get_fignums():
                    pyplot.figure(number).draw_without_rendering()
                    figure_count += 1
                pyplot.close("all")
        hidden_categories = DeprecationWarning, ResourceWarning  # which Jupyter hides
        assert not [
            str(warning.message)
            for warning in caught
            if not isinstance(warning.message, hidden_categories)
        ]
        assert figure_count
        assert not list(tmp_path.iterdir())
        return namespace

    return execute_cells


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_notebook_is_listed_and_tested(number):
    assert "## Further reading" in nbformat.read(NOTEBOOKS[number], 4).cells[-1].source
    assert f"`{NOTEBOOKS[number].stem}`" in (ROOT / "docs" / "teaching.md").read_text("utf-8")
    assert any(name.startswith(f"test_notebook_{number}_") for name in globals())


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_notebook_stores_reproducible_outputs(number):
    """Run `make notebooks` if this fails."""
    cells = [cell for cell in nbformat.read(NOTEBOOKS[number], 4).cells if "outputs" in cell]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell.metadata for cell in cells)  # timestamps
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        assert not UNREPRODUCIBLE_TEXT.search(output.get("text") or output.data["text/plain"])


def test_notebooks_total_under_3_megabytes():
    assert sum(path.stat().st_size for path in NOTEBOOKS.values()) < 3_000_000


def test_notebook_0_converges_to_bellman_solution_and_planning_saves_steps(run_notebook):
    variables = run_notebook("0")
    assert variables["value_errors"][-1] < variables["value_errors"][0] / 3
    assert np.abs(variables["q"].max(axis=1) - variables["q_optimal"].max(axis=1)).max() < 0.1
    assert all(0.55 < rate < 0.8 for rate in variables["success_rates"].values())
    episode_counts = variables["episode_counts"]
    assert 2 * max(episode_counts[0]) < min(episode_counts[5])
    assert np.mean(episode_counts[5]) < np.mean(episode_counts[20])


def test_notebook_1_map_unfolds_orders_itself_and_flattens_density(run_notebook):
    variables = run_notebook("1")
    first, *_, last = snapshots = variables["snapshots"].values()
    assert first.topographic_error(variables["square"]) > 0.5
    assert last.topographic_error(variables["square"]) < 0.05
    assert 'type="range"' in variables["player"].data
    assert variables["player"].data.count("data:image/svg+xml") == len(snapshots)
    assert abs(np.sign(np.diff(variables["history"][-1])).sum()) == 11
    assert variables["changed_fraction"] < 0.1
    assert (
        0.3
        < np.mean(np.abs(variables["prototypes"]) < 1)
        < np.mean(np.abs(variables["normal_samples"]) < 1)
    )


def test_notebook_2_fast_map_invalidates_table_and_tuned_tiles_end_ahead(run_notebook):
    variables = run_notebook("2")
    assert variables["used_counts"]["Map"] > 2 * variables["used_counts"]["Grid"]
    before, untransferred, transferred = variables["errors"].values()
    assert untransferred > 3 * before
    assert before < transferred < (before + untransferred) / 2
    fast, continual, generations = variables["drifts"].values()
    assert fast.min() > 0.03
    assert np.median(continual) < np.median(fast) / 5
    assert continual.mean() < fast.mean() / 2
    assert 0 < np.mean(generations > 0) < 0.2
    assert generations.max() > fast.max()
    maps, tuned_tiles, narrow_tiles = map(np.mean, variables["final_lengths"].values())
    assert tuned_tiles < maps < 170
    assert narrow_tiles > 195
    encoder = variables["trained"]["Maps, no settings"][0].encoder
    assert (encoder.learning, encoder.quantiser.maps) == ("continual", 64)
    visited_states = encoder.reservoir.states
    actions, _ = variables["policy"].predict(visited_states)
    assert np.mean(actions == np.where(visited_states[:, 1] > 0, 2, 0)) > 0.6


def test_notebook_2_table_matches_benchmarks():
    text = "".join(cell.source for cell in nbformat.read(NOTEBOOKS["2"], 4).cells)
    rows = re.findall(r"^\| [^|]+((?:\| [-\d,]+ ){4})\|$", text, re.M)
    benchmarks = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    second_loop_results = re.sub(r"[-\d,]+ / ", "", benchmarks)  # a cell is "first / second"
    assert len(rows) == 4
    assert all(row in second_loop_results for row in rows)


def test_notebook_3_solves_task_distils_agent_and_arm_reaches(run_notebook):
    variables = run_notebook("3")
    one_map, extended, *_ = variables["agents"].values()
    assert all(agent.task.indexer.learning == "generations" for agent in extended)
    narrow_spreads, wide_spreads = (
        [agent.task.indexer.reservoir.states[:, 0].std() for agent in agents]
        for agents in (one_map, extended)
    )
    assert max(narrow_spreads) < min(wide_spreads)
    # Without shaping, a seed may never reach the goal, so compare the most successful seeds.
    *_, without_ensemble, ensemble, advantage, _ = map(max, variables["success_counts"].values())
    assert without_ensemble < ensemble < advantage
    assert min(variables["success_counts"]["+ shaping"]) > ensemble
    *plain_returns, advantage_returns, shaped_returns = variables["returns"].values()
    assert max(advantage_returns) > max(-110, np.max(plain_returns))
    assert np.median(shaped_returns) > -110
    assert variables["teacher"].predict(np.array([0.0, 0.04]), deterministic=True)[0] == 2
    assert variables["student"].distillation.keeps_return
    assert np.prod(variables["student"].distillation.shape) <= 12
    assert variables["mean_distances"][-1] < variables["mean_distances"][0] / 5


def test_notebook_4_students_learn_from_planner_and_agents_from_reward(run_notebook):
    variables = run_notebook("4")
    free_space, wall_behind, corridor = (
        variables["readings"][unit, ::6] for unit in variables["selected_units"].values()
    )  # ahead, left, behind, right
    assert free_space.min() > 0.9
    assert list(wall_behind < 0.6) == [False, False, True, False]
    assert list(corridor < 0.6) == [False, True, False, True]
    for sub_net in variables["sub_nets"][list(variables["selected_units"].values())]:
        goal_angles, turns = np.arctan2(sub_net[:, 1], sub_net[:, 0]), sub_net[:, 4]
        assert abs(spearmanr(goal_angles, range(10)).statistic) > 0.9
        assert spearmanr(goal_angles, turns).statistic > 0.9
    assert min(variables["student_success_rates"].values()) > 0.85
    hierarchical_errors, flat_errors = variables["errors"].values()  # readings, goal, action
    assert list(np.less(hierarchical_errors, flat_errors)) == [False, True, True]
    pretrained, from_scratch = variables["success_rates"].values()
    assert from_scratch[0] + 0.4 < pretrained[0]
    assert np.mean(from_scratch[-2:]) > max(0.8, np.mean(pretrained[-2:]) - 0.1)
    assert variables["plan_success_rates"]["straight"] == 0
    assert variables["plan_success_rates"]["path"] > 0.7


def test_notebook_5_interval_spans_all_four_seeds(run_notebook):
    variables = run_notebook("5")
    comparison = variables["comparison"]
    assert len(comparison.summary) == 3
    for row in comparison.summary:
        returns = [
            run["mean_return"] for run in comparison.runs if run["contender"] == row["contender"]
        ]
        assert [row["iqm_low"], row["iqm_high"]] == pytest.approx([min(returns), max(returns)])
    assert variables["miss_rates"][4] > max(0.05, variables["miss_rates"][30])


def test_notebook_6_scaled_map_finds_cultivars_and_imputes(run_notebook):
    variables = run_notebook("6")
    assert variables["agreement"][True] > 0.7
    assert variables["agreement"][False] < 0.5
    assert np.mean(variables["predicted"] == variables["cultivar"]) > 0.9
    by_mean, by_map = variables["errors"].values()
    assert by_mean / 2 < by_map < 0.85 * by_mean


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_solution_runs_with_checks_and_demos(assignment, run_notebook, assignments, capsys):
    variables = run_notebook(assignments[assignment].source)
    assert capsys.readouterr().out.count(": correct in all") == len(ASSIGNMENTS[assignment])
    if assignment == "3_q_learning":
        assert np.mean(variables["returns"][-100:]) > 2 * np.mean(variables["random_returns"])


def test_generated_notebook_runs_in_jupyter(cli, monkeypatch):
    cli("course . --solutions")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # loading a teacher's exercises sets it
    notebook = NotebookClient(nbformat.read("1_online_rule_solution.ipynb", 4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert str(outputs).count(": correct in all") == 4
