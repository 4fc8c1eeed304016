import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toy_envs  # noqa: F401  (registers Line-v0)
from scan_fixtures import make_exportable_controller

import somrl
from somrl.exporters.footprint import estimate_footprint


@pytest.fixture
def trained_agent(cli):
    """Write a run directory without the evaluation and figures of `somrl train`."""
    agent = somrl.train("Line-v0", 1_500, seed=0, maps=2)
    agent.task.rename(["position (m)", "spare"])
    agent.save("run/agent.somrl")
    Path("run/run.json").write_text('{"env": "toy_envs:Line-v0"}')
    return agent


def test_export_accepts_run_or_standalone_file(cli, trained_agent):
    trained_agent.save("standalone.somrl")
    for source, out in (
        ("run", "new/a.somrl"),
        ("run/agent.somrl", "b.ONNX"),
        ("standalone.somrl", "c.somrl"),
    ):
        code, output, _ = cli(f"export {source} --out {out}")
        assert (code, output) == (0, f"Wrote {out} ({Path(out).stat().st_size:,} bytes)\n")
    assert cli("evaluate c.somrl --env Line-v0") == cli("evaluate run")


def test_export_prints_the_footprint_of_a_header(cli, trained_agent):
    flash_bytes, ram_bytes, novelty_bytes, _ = estimate_footprint(trained_agent)
    code, output, _ = cli("export run --out new/a.h")
    assert code == 0
    assert f"at most {flash_bytes:,} bytes of flash and {ram_bytes:,} bytes of RAM" in output
    assert f"adds {novelty_bytes:,} bytes of flash" in output
    assert "distil" not in output
    assert "float a_novelty(" in Path("new/a.h").read_text()
    assert "novelty" not in cli("export run --out new/a.h --no-novelty")[1]
    assert "novelty" not in (header := Path("new/a.h").read_text())
    assert "void a_act(" in header


def test_export_suggests_distil_for_a_large_header(cli):
    somrl.train("Line-v0", 600, seed=0).save("stack.somrl")
    assert "`somrl distil` reduces" in cli("export stack.somrl --out a.h")[1]


def test_export_error_is_one_line_and_keeps_files(cli, trained_agent):
    somrl.export(trained_agent, "run/small.somrl")
    somrl.SOM(2, seed=0).fit(np.eye(2)).save("map.somrl")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for line, reason in {
        "run --out run/agent.somrl": "not a somrl export",
        "run --out policy.py": ".h, .onnx or .somrl",
        "run --out a.somrl --no-novelty": "ends in .h or .onnx",
        "run/small.somrl --out a.h": "an export already",
        "map.somrl --out a.h": "holds a map",
        "nowhere --out a.h": "does not exist",
    }.items():
        code, _, errors = cli(f"export {line}")
        assert code == 1
        assert reason in errors
        assert errors.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_evaluate_lists_novel_features(cli, trained_agent):
    assert "Novel states: " in (unshifted := cli("evaluate run")[1])
    assert "By feature" not in unshifted
    shifted = "evaluate run --episodes 3 -e offset=10"
    assert cli(shifted)[1].endswith("100.0% (in training, about 1%). By feature: position 100.0%\n")
    result = json.loads(cli(f"{shifted} --json --max-steps 2")[1])
    assert (result["novel_share"], result["novel_features"]) == (1, {"position": 1})
    assert result["mean_length"] <= 2


def test_export_lists_excluded_wrappers(cli):
    env = gym.wrappers.TransformObservation(gym.make("Line-v0"), lambda x: x / 2, None)
    somrl.train(env, 600, seed=0, maps=2).save("wrapped.somrl")
    code, output, _ = cli("export wrapped.somrl --out a.h")
    assert code == 0
    assert "does not include (outermost first): TransformObservation." in output


def test_export_with_speed_writes_the_controller_of_the_robot(cli):
    controller = make_exportable_controller(speed=0.3, mount=(-0.1, 0, 3), body_width=0.5)
    controller.tolerance = 0.2
    footprint = somrl.export(controller, "expected/robot.h")
    controller.agent.save("standalone.somrl")
    controller.agent.save("run/agent.somrl")
    config = {"env": "somrl/Navigation-v0", "env_args": {"body_width": 0.5}}
    Path("run/run.json").write_text(json.dumps(config))
    options = "--out robot.h --speed 0.3 --mount -0.1 0 3 --tolerance 0.2"
    for source in "run", "standalone.somrl --env somrl/Navigation-v0 -e body_width=0.5":
        assert f"{footprint.flash_bytes:,} bytes of flash" in cli(f"export {source} {options}")[1]
        assert Path("robot.h").read_text() == Path("expected/robot.h").read_text()
    assert "name the environment with --env" in cli(f"export standalone.somrl {options}")[2]
    assert "require --speed" in cli("export run --out robot.h --tolerance 1")[2]


def test_export_with_speed_rejects_other_environments(cli, trained_agent):
    assert "must be the robot" in cli("export run --out robot.h --speed 1")[2]
