from pathlib import Path

import pytest

from somrl import Experiment
from somrl.experiments.comparison.config import to_list
from somrl.experiments.comparison.resolution import resolve_entries

ROOT = Path(__file__).parents[3]
EXAMPLE_FILES = sorted(ROOT.glob("agents/*.toml"))
CARTPOLE = 'environments = ["CartPole-v1"]\n'


@pytest.fixture
def resolve_text(tmp_path):
    def write_and_resolve(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return resolve_entries(Experiment.read(tmp_path / "config.toml"))

    return write_and_resolve


@pytest.mark.parametrize("file", EXAMPLE_FILES, ids=lambda file: file.name)
def test_example_experiment_files_are_valid(file, monkeypatch):
    monkeypatch.chdir(ROOT)  # where their comments say to run them
    monkeypatch.syspath_prepend(ROOT)
    experiment = Experiment.read(file)
    for environment in experiment.environments:
        for arguments in environment.args, environment.eval_args:
            for directory in {Path(world).parent for world in to_list(arguments.get("world", []))}:
                if not directory.is_dir():
                    pytest.skip(f"the maps in {directory} are absent")
    entries = resolve_entries(experiment)
    assert {entry.environment for entry in entries} == {
        environment.name for environment in experiment.environments
    }


def test_contender_expands_to_cross_product(resolve_text):
    entries = resolve_text("""
        environments = ["CartPole-v1", {id = "Pendulum-v1", label = "swing", steps = 7}]
        [[contenders]]
        agent = ["sarsa", "Q-Learning"]
        quantiser = ["som", "tiles"]
        sweep = {gamma = [0.9, 1]}
        environments = "CartPole-v1"
        [[contenders]]
        label = "custom"
    """)
    assert len(entries) == 2 * 2 * 2 + 2
    assert entries[7].contender == "q-learning+tiles gamma=1"
    assert entries[7].resolved["agent_settings"]["gamma"] == 1
    ends = [
        (entry.environment, entry.config.steps, entry.evaluation.solved) for entry in entries[8:]
    ]
    assert ends == [("CartPole-v1", 50_000, 475), ("swing", 7, None)]


def test_experiment_file_accepts_bom_and_crlf(resolve_text):
    text = CARTPOLE + 'steps = 9\n[[contenders]]\nlabel = "é"\n'
    [entry] = resolve_text(text.replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert (entry.contender, entry.resolved) == ("é", resolve_text(text)[0].resolved)
    with pytest.raises(ValueError, match="save it as UTF-8"):
        resolve_text(text, "utf-16")


@pytest.mark.parametrize(("text", "expected"), [("5", 5), ('"-0.5"', -0.5), ('"none"', None)])
def test_solved_setting_parses_threshold(resolve_text, text, expected):
    [entry] = resolve_text(f'environments = [{{id = "CartPole-v1", solved = {text}}}]')
    assert entry.evaluation.solved == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "config.toml: the required key 'environments' is missing"),
        ("seeds = ", "config.toml: Invalid value"),
        (CARTPOLE + "Seeds = 3", "did you mean 'seeds'"),
        (CARTPOLE + "seeds = [1, 1]", "lists a seed twice"),
        (CARTPOLE + "seeds = 100_000_000_000", "the limit is 100,000"),
        (CARTPOLE + "#" * 2**20, "larger than the limit"),
        ('environments = [{id = "a"}, {id = "b", stpes = 1}]', "environment 2: .*mean 'steps'"),
        ('environments = [{id = "CartPole-v1", solved = false}]', "solved=False is not valid"),
        ('environments = [{id = "CartPole-v1", solved = "0,5"}]', "a number, 'spec' or 'none'"),
        ('environments = ["CartPol-v1"]', "Did you mean: `CartPole`"),
        ('environments = [{id = "CartPole-v1", eval_args = {x = 1}}]', "cannot be made with"),
        ('environments = [{id = "CartPole-v1", score_range = [5, 5]}]', "low < high"),
        ('environments = [{id = "CartPole-v1", wrappers = ["TimeLimt"]}]', "mean 'TimeLimit'"),
        ('environments = [{id = "CartPole-v1", wrappers = ["TimeLimit"]}]', "max_episode_steps"),
        ('environments = [{id = "CartPole-v1", wrappers = [{id = "a", n = 1}]}]', "n in `args`"),
        ('environments = [{id = "CartPole-v1", wrappers = ["NormalizeReward"]}]', "statistics"),
        (CARTPOLE + "baseline_seconds = 0", "baseline_seconds=0 is not valid"),
        (CARTPOLE + "contenders = [{agent = 3}]", "agent=3 is not valid"),
        (CARTPOLE + 'contenders = ["math:pi"]', "neither a function"),
        (CARTPOLE + 'contenders = ["os:getcwd"]', "fails on its first action"),
        (CARTPOLE + 'contenders = ["dqm"]', "did you mean 'dqn'"),
        (CARTPOLE + 'contenders = ["sarsa", "SARSA"]', "two contenders are called"),
        (CARTPOLE + 'contenders = ["sarsa+raw"]', "cannot be 'raw'"),
        (CARTPOLE + 'contenders = ["potential-field"]', "only the robot"),
        (CARTPOLE + "contenders = [{settings = {gama = 1}}]", "'auto' on .*mean 'gamma'"),
        (CARTPOLE + "contenders = [{sweep = {gamma = [1, 2]}}]", "gamma=2 is not valid"),
        (CARTPOLE + 'contenders = [{environments = ["CartPole"]}]', "contender 1: .*'CartPole-v1'"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_experiment_raises_one_line_error(resolve_text, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        resolve_text(text)
    assert "\n" not in str(caught.value)


def test_wrapper_that_changes_features_drops_suggested_hierarchy(resolve_text):
    robot = 'environments = [{{id = "somrl/Navigation-v0", wrappers = ["{}"]}}]'
    entries = [
        resolve_text(robot.format(name))[0] for name in ("OrderEnforcing", "FlattenObservation")
    ]
    assert [bool(entry.resolved["quantiser_settings"]["hierarchy"]) for entry in entries] == [
        True,
        False,
    ]
