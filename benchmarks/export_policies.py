"""The policies that the export benchmarks compare: a stack, its distilled map and PPO's network."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import somrl
from somrl.exporters.c_constants import format_c_array

TRAINING_STEPS = {
    "CartPole-v1": 50_000,
    "MountainCar-v0": 50_000,
    "Acrobot-v1": 50_000,
    "LunarLander-v3": 300_000,
    "Pendulum-v1": 50_000,
    "InvertedDoublePendulum-v5": 100_000,
    "Reacher-v5": 100_000,
}
DEFAULT_STEPS = 100_000


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tasks", nargs="+", default=list(TRAINING_STEPS), metavar="ENV_ID")
    parser.add_argument("--cache", type=Path, default=Path("runs/policies"), metavar="DIRECTORY")
    return parser


def load_stack(task: str, seed: int, cache: Path) -> somrl.BaseAgent:
    """Return the default agent, trained first if `cache` lacks it."""
    if not (path := cache / f"{task.split(':')[-1]}-{seed}.somrl").exists():
        steps = TRAINING_STEPS.get(task, DEFAULT_STEPS)
        somrl.train(task, steps, seed=seed, progress=False).save(path)
    return somrl.load(path)


def load_distilled(task: str, seed: int, cache: Path) -> somrl.TablePolicy:
    """Return the agent's distilled map, distilled first if `cache` lacks it."""
    if not (path := cache / f"{task.split(':')[-1]}-{seed}-distilled.somrl").exists():
        somrl.distil_policy(load_stack(task, seed, cache), gym.make(task), seed=seed).save(path)
    return somrl.load(path)


def collect_observations(policy, env: gym.Env, count: int) -> tuple[list, np.ndarray]:
    """Return observations from new greedy episodes, and the same flattened."""
    observations = [env.reset(seed=9_000)[0]]
    while len(observations) < count:
        action = policy.predict(observations[-1], deterministic=True)[0]
        observation, _, *done_flags, _ = env.step(action)
        observations.append(env.reset()[0] if any(done_flags) else observation)
    features = [gym.spaces.flatten(env.observation_space, row) for row in observations]
    return observations, np.float32(features)


def make_ppo(env: gym.Env) -> PPO:
    """Return the default network. Training would change neither its size nor its speed."""
    return PPO("MlpPolicy", gym.wrappers.FlattenObservation(env), seed=0)


class Actor(torch.nn.Sequential):
    """PPO's greedy policy without its critic."""

    def __init__(self, model: PPO) -> None:
        super().__init__(*model.policy.mlp_extractor.policy_net, model.policy.action_net)
        self.space = model.action_space

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        output = super().forward(observation)
        if isinstance(self.space, gym.spaces.Discrete):
            return output.argmax(dim=1)
        low, high = self.space.low, self.space.high
        if np.ptp(low) or np.ptp(high):
            return output.clamp(torch.tensor(low), torch.tensor(high))
        return output.clamp(float(low[0]), float(high[0]))  # one ONNX node instead of two

    def generate_c_header(self) -> str:
        """Return the network as plain C loops, since Stable-Baselines3 has no C export."""
        layers, size = list(self)[::2], int(np.prod(self.space.shape))
        lines = ["#include <math.h>", f"#define POLICY_FEATURES {layers[0].in_features}"]
        lines += [
            f"#define POLICY_ACTION_SIZE {size}",
            "void policy_act(const float *x0, float *a){",
        ]
        for k, layer in enumerate(layers):
            n, x, y = layer.out_features, f"x{k}", f"x{k + 1}"
            loop = f"for (int j = 0; j < {n}; j++)"
            lines += [
                format_c_array(f"w{k}", layer.weight.detach().numpy().T),
                format_c_array(f"b{k}", layer.bias.detach().numpy()),
                f"float {y}[{n}]; {loop} {y}[j] = b{k}[j];",
                f"for (int i = 0; i < {layer.in_features}; i++)",
                f"{loop} {y}[j] += {x}[i] * w{k}[i][j];",
                f"{loop} {y}[j] = tanhf({y}[j]);" * (layer is not layers[-1]),
            ]
        if isinstance(self.space, gym.spaces.Discrete):
            lines += [f"int best = 0; {loop} if ({y}[j] > {y}[best]) best = j; *a = (float)best;"]
        else:
            lines += [
                format_c_array("low", self.space.low),
                format_c_array("high", self.space.high),
            ]
            lines += [f"{loop} a[j] = fminf(fmaxf({y}[j], low[j]), high[j]);"]
        return "\n".join([*lines, "}"])
