import shlex

import pytest

from somrl.cli.options import format_command, parse_key_values, parse_wrappers
from somrl.experiments.runs.config import RunConfig


def test_format_command_round_trips_values():
    values = {"a": "my map.yaml", "b": "1", "c": [0.3, 0.1], "d": [[5, 5], 4], "e": None, "f": [1]}
    words = shlex.split(format_command("train", RunConfig(env="X-v0", env_args=values), None))
    assert words[:3] == ["somrl", "train", "X-v0"]
    assert parse_key_values(words[4::2]) == values


def test_format_command_round_trips_wrappers():
    wrappers = [
        {"id": "my_module:Noise", "args": {}},
        {"id": "FilterObservation", "args": {"filter_keys": ["a b", "(c)"], "flag": True}},
    ]
    words = shlex.split(format_command("train", RunConfig(env="X-v0", wrappers=wrappers), None))
    assert parse_wrappers(words[4::2]) == wrappers


@pytest.mark.parametrize("text", ["TimeLimit(5)", "TimeLimit(a=5", "A(**b)", "A(b=1)(c=2)", "A("])
def test_parse_wrappers_rejects_other_syntax(text):
    with pytest.raises(ValueError, match="--wrapper expects"):
        parse_wrappers([text])
