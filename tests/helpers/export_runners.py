"""Load exported policies as functions from flattened observations to (actions, novelty)."""

import ctypes
import subprocess

import numpy as np
import onnx
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator

import somrl

WARNING_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wshadow"]
WARNING_FLAGS += ["-Werror"]


def compile_c_header(header):
    library = header.with_suffix(".so")
    command = [
        "gcc",
        "-std=c99",
        *WARNING_FLAGS,
        "-shared",
        "-fPIC",
        "-x",
        "c",
        header,
        "-o",
        library,
    ]
    subprocess.run(command, check=True)
    return ctypes.CDLL(library)


def load_c_header(header, name=None):
    name, functions = name or header.stem, compile_c_header(header)
    act, novelty = functions[f"{name}_act"], functions[f"{name}_novelty"]
    novelty.restype = ctypes.c_float

    def run_policy(features, action_size=1, masks=None):
        features, actions = np.float32(features), np.zeros((len(features), action_size), np.float32)
        for index, (row, action) in enumerate(zip(features, actions, strict=True)):
            if masks is None:
                act(row.ctypes, action.ctypes)
            else:
                mask = np.uint8(masks[index])
                functions[f"{name}_act_masked"](row.ctypes, mask.ctypes, action.ctypes)
        return actions, np.array([novelty(row.ctypes) for row in features])

    return run_policy


def load_onnx_model(path):
    onnx.checker.check_model(path, full_check=True)
    model = ReferenceEvaluator(str(path))

    def run_policy(features, masks=None):
        optional = {} if masks is None else {"action_mask": np.asarray(masks, bool)}
        return model.run(["action", "novelty"], {"observation": np.float32(features), **optional})

    return run_policy


def run_exports(agent, directory, observations, masks=None, action_size=1):
    """Export to every format, and return each one's flattened actions for a batch of vectors."""
    for suffix in "h", "onnx", "somrl":
        somrl.export(agent, directory / f"policy.{suffix}")
    policy = somrl.load(directory / "policy.somrl")
    features = [spaces.flatten(policy.task.observation_space, row) for row in observations]
    return {
        "somrl": policy.predict(observations, action_mask=masks)[0].ravel(),
        "onnx": load_onnx_model(directory / "policy.onnx")(features, masks)[0].ravel(),
        "h": load_c_header(directory / "policy.h")(features, action_size, masks)[0].ravel(),
    }
