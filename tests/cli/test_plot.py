import pytest
from distilled_fixtures import make_random_policy
from typer.testing import CliRunner

from somrl.cli import app
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.directory import Run

COMMON_FIGURES = {"policy", "learning_curve", "time_series"}
MAP_FIGURES = COMMON_FIGURES | {"lattice", "u_matrix", "component_planes", "hits", "path"}


def run_plot(directory, config, *options):
    Run.create(config, directory).train_agent(config.make_agent(), 600)
    return CliRunner().invoke(app, ["plot", str(directory), *options])


@pytest.fixture
def figures(monkeypatch):
    """Capture the figures by name instead of saving them."""
    captured = {}
    monkeypatch.setattr(
        "somrl.cli.plot.save_figure",
        lambda figure, path: captured.update({path.stem: figure}),
    )
    return captured


@pytest.mark.parametrize(
    ("options", "suffix", "magic_bytes"),
    [
        ([], "png", b"\x89PNG"),
        (["--format", "SVG"], "svg", b"<?xml"),
        (["--format", "pdf"], "pdf", b"%PDF"),
    ],
)
def test_plot_writes_and_lists_figures(tmp_path, options, suffix, magic_bytes):
    listed = run_plot(tmp_path, RunConfig(env="FrozenLake-v1"), *options).output.splitlines()
    written = list((tmp_path / "plots").iterdir())
    assert sorted(listed) == sorted(map(str, written))
    assert {path.name for path in written} == {f"{name}.{suffix}" for name in COMMON_FIGURES}
    assert all(path.read_bytes().startswith(magic_bytes) for path in written)


def test_plot_options_select_map_features_and_names(tmp_path, figures):
    options = "--map", "3", "--names", "x, v", "--features", "v,0"
    run_plot(tmp_path, RunConfig(env="MountainCar-v0"), *options)
    assert set(figures) == MAP_FIGURES
    ax = figures["lattice"].axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("v", "x")
    assert ax.get_title("left").endswith("map 3 of 32")
    assert figures["policy"].axes[0].get_title("left").endswith("map 3 of 32")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            RunConfig(env="somrl/Navigation-v0", env_args={"sensors": 6, "max_episode_steps": 20}),
            MAP_FIGURES | {"super_net", "perceptions", "trajectories", "success_rate"},
        ),
        (RunConfig(env="CartPole-v1", quantiser="grid"), COMMON_FIGURES | {"lattice"}),
    ],
)
def test_plot_figures_depend_on_run(tmp_path, figures, config, expected):
    run_plot(tmp_path, config)
    assert set(figures) == expected


def test_plot_names_by_key_set_order(tmp_path, figures):
    names = "--names", "observation[1]=speed (m/s)", "--action-names", "left,coast,right"
    run_plot(tmp_path, RunConfig(env="MountainCar-v0"), *names)
    assert figures["policy"].axes[0].get_xlabel() == "speed (m/s)"
    assert figures["lattice"].axes[0].get_xlabel() == "speed (m/s)"
    assert figures["component_planes"].axes[0].get_title("left") == "speed (m/s)"
    speed, _, action, *_ = figures["time_series"].axes
    assert speed.get_ylabel() == "speed (m/s)"
    assert action.get_yticklabels()[1].get_text() == "coast"


def test_plot_error_writes_nothing(tmp_path):
    result = run_plot(tmp_path, RunConfig(env="MountainCar-v0"), "--features", "0,2")
    assert "feature=2" in str(result.exception)
    assert not (tmp_path / "plots").exists()


def test_plot_draws_distilled_policy_without_values(tmp_path, figures):
    run = Run.create(config := RunConfig(env="MountainCar-v0"), tmp_path)
    make_random_policy(config.make_env(), (1, 1)).save(run.checkpoint_path)
    CliRunner().invoke(app, ["plot", str(tmp_path), "--names", "x,v"], catch_exceptions=False)
    assert set(figures) == {"policy", "policy_over", "time_series"}
    texts = [text.get_text() for text in figures["policy"].axes[0].texts]
    assert {"The whole policy: 1 unit", "x", "v"} <= set(texts)
    assert "value" not in [ax.get_ylabel() for ax in figures["time_series"].axes]
