import json
import struct
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import pytest
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

import somrl
from somrl.training.monitor import read_monitor


def read_events(directory):
    """A record is its length, a checksum, the event and a checksum."""
    for path in sorted(Path(directory).iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            yield event


def read_scalars(directory):
    """Return {tag: {step: value}}."""
    scalars = {}
    for event in read_events(directory):
        for value in event.summary.value:
            scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


def load_steps(directory, tag):
    """As TensorBoard's loader: each START event but the first discards the steps from its own."""
    steps, start_count = [], 0
    for event in read_events(directory):
        if event.session_log.status == SessionLog.START and (start_count := start_count + 1) > 1:
            steps = [step for step in steps if step < event.step]
        steps += [event.step for value in event.summary.value if value.tag == tag]
    return steps


@pytest.mark.parametrize("has_start_event", [True, False])
@pytest.mark.parametrize("checkpoint_step", [0, 100])
def test_steps_increase_after_resuming_from_earlier_step(
    tmp_path, checkpoint_step, has_start_event
):
    agent, log_directory = somrl.QLearning(gym.make("FrozenLake-v1")), tmp_path / "log"
    if checkpoint_step:
        agent.learn(checkpoint_step)
    agent.save(tmp_path / "agent.somrl")
    if has_start_event:
        agent.learn(300, callback=somrl.TensorBoard(log_directory))
    else:
        with SummaryWriter(str(log_directory), filename_suffix=".0") as writer:
            writer.add_scalar("time/fps", 1.0, 400)
    resumed = somrl.load(tmp_path / "agent.somrl", env=gym.make("FrozenLake-v1"))
    resumed.learn(50, callback=somrl.TensorBoard(log_directory))
    expected = list(range(checkpoint_step + 1, checkpoint_step + 51))
    assert load_steps(log_directory, "time/fps") == expected


def test_train_and_resume_log_stable_baselines_tags(cli):
    options = "--out run --tensorboard logs --episodes 3 --json"
    first = json.loads(cli(f"train CartPole-v1 --steps 600 {options}")[1])
    first_episodes = read_monitor(Path("run/monitor.csv"))
    second = json.loads(cli(f"train --resume --steps 800 {options}")[1])
    logged = read_scalars("logs/run")
    assert logged["eval/mean_reward"] == pytest.approx(
        {600: first["mean_return"], 800: second["mean_return"]}
    )
    assert logged["rollout/ep_rew_mean"][600] == pytest.approx(first_episodes[:, 0].mean())
    assert max(logged["time/fps"]) == 800
    sb3_directory = Path(find_spec("stable_baselines3").origin).parent
    source = "".join(path.read_text(encoding="utf-8") for path in sb3_directory.rglob("*.py"))
    assert len(logged) == 6
    assert all(f'"{tag}"' in source for tag in logged)


def test_periodic_evaluation_is_logged(tmp_path):
    evaluation = somrl.PeriodicEvaluation(gym.make("FrozenLake-v1"), every=150, episodes=2)
    somrl.train(
        "FrozenLake-v1", 300, callback=[somrl.TensorBoard(tmp_path, evaluation), evaluation]
    )
    lengths = {steps: result.lengths.mean() for steps, _, result in evaluation.history}
    assert len(lengths) == 2
    assert read_scalars(tmp_path)["eval/mean_ep_length"] == lengths
