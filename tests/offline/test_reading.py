from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from somrl.offline import sources
from somrl.offline.reading import read_dataset

CLEAN = "x,v,action,reward,terminated\n0.5,1,0,1.5,0\n-2.25,3,2,0,1\n4,5,1,-1,0\n"


@pytest.fixture
def read_csv(tmp_path):
    def read_text(text, encoding="utf-8", **arguments):
        (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_dataset(path, **arguments)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Line 3, March\n\n" + CLEAN.replace("\n", ",\n") + ",,,,,\n",
        CLEAN.replace("action,reward", "Actions,REWARD (EUR)").replace(",0\n", ",FALSE\n"),
        ",x,v,next_x,action,reward,done\n0,0.5,1,9,0,1.5,0\n1,-2.25,3,9,2,0,1\n2,4,5,9,1,-1,0\n",
    ],
)
def test_read_dataset_reads_csv_as_spreadsheets_save_it(read_csv, text):
    dataset = read_csv(text)
    assert dataset.observations.tolist() == [[0.5, 1], [-2.25, 3], [4, 5]]
    assert (dataset.actions.tolist(), dataset.rewards.tolist()) == ([0, 2, 1], [1.5, 0, -1])
    assert (dataset.terminated.tolist(), dataset.is_last.tolist()) == ([0, 1, 0], [0, 1, 1])
    assert (dataset.action_space, dataset.feature_names) == (spaces.Discrete(3), ["x", "v"])
    assert dataset.compute_episode_returns().tolist() == [1.5]  # the last one is unfinished


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("Title\n\n" + CLEAN.replace("\n4,", "\n\nn/a,"), {}, "row 7, column 'x' has 'n/a'"),
        (CLEAN.replace(",3,", ",,"), {}, "row 3, column 'v' is empty"),
        (CLEAN.replace("0,1\n", "0,2\n"), {}, "row 3, column 'terminated' has '2'"),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), {}, "row 3, column 'x' has '-2.25'"),
        (CLEAN.replace("1.5", "1,5,0"), {}, "row 2 has more cells"),
        (CLEAN, {"action_space": spaces.Discrete(2)}, "row 3, column 'action' .* from 0 to 1"),
        (CLEAN, {"observation_space": spaces.Box(0, 1, (3,))}, r"2 entries in \['x', 'v'\]"),
        (CLEAN, {"drop": ["vv"]}, "unknown column 'vv': did you mean 'v'"),
        (CLEAN, {"encoding": "utf-16"}, "save it as CSV UTF-8"),
        (CLEAN.replace("reward", "cost"), {}, "no reward column .* --rename COLUMN=reward"),
        (CLEAN.replace("v,", "x,"), {}, "several columns named 'x'"),
        (CLEAN.replace("v,", "action_prob,"), {}, "drop those that are not part of the action"),
        (CLEAN.splitlines()[0], {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_read_dataset_error_names_cause(read_csv, text, arguments, message):
    with pytest.raises(ValueError, match=message):
        read_csv(text, **arguments)


def test_read_dataset_limits_file_size(read_csv, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="too large"):
        read_csv(CLEAN)


def test_read_dataset_renames_columns_and_matches_dict_keys():
    frame = pd.DataFrame(
        {"b (m)": [1, 2], "a": [3, 4], "p": [0.5, 2], "q": [1, 0], "t": ["x", "y"]}
    )
    space = spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Discrete(3))
    rename = {"p": "action", "q": "action", "cost": "reward"}
    dataset = read_dataset(frame.assign(cost=0), space, None, rename, ["t"])
    assert {key: value.tolist() for key, value in dataset.observations.items()} == {
        "a": [[3], [4]],
        "b": [1, 2],
    }
    assert dataset.action_space == spaces.Box(np.float32([0.5, 0]), np.float32([2, 1]))
    assert (dataset.feature_names, dataset.action_names) == (["a", "b (m)"], ["p", "q"])


def test_read_dataset_groups_interleaved_episodes_and_numbers_action_texts():
    actions = ["Shut", "open", "shut ", "open"]
    log = {"x": [0.0, 1, 2, 3], "action": actions, "reward": [0] * 4, "episode": [7, 3, 7, 3]}
    dataset = read_dataset(log)
    assert dataset.observations[:, 0].tolist() == [0, 2, 1, 3]
    assert (dataset.actions.tolist(), dataset.action_names) == ([1, 1, 0, 0], ["open", "shut"])
    assert (dataset.is_last.tolist(), dataset.time_limit) == ([0, 1, 0, 1], 2)


def test_read_dataset_takes_done_at_common_maximum_length_for_time_limit():
    log = {"x": [0.5] * 5, "action": [0] * 5, "reward": [0] * 5, "done": [0, 1, 1, 0, 1]}
    assert read_dataset(log).terminated.tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": np.arange(100)}, "'time' rises in every row"),
        ({"action": np.full(100, 2.0)}, "100.0% of the actions .* are clipped"),
        ({"episode": np.sqrt(np.arange(100)) // 1}, "marks none as terminated"),
    ],
)
def test_read_dataset_warns_of_likely_mistake(changes, message):
    log = dict.fromkeys(["x", "action", "reward"], np.zeros(100)) | changes
    with pytest.warns(UserWarning, match=message):
        read_dataset(log, action_space=spaces.Box(-1, 1, (1,)))


def test_read_dataset_drops_final_observations_of_minari_episodes():
    flags = {"terminations": np.array([False, True]), "truncations": np.zeros(2, bool)}
    steps = {"actions": np.array([0, 1]), "rewards": np.ones(2)}
    episode = SimpleNamespace(observations={"x": np.arange(3)}, **steps, **flags)
    space = spaces.Dict(x=spaces.Discrete(3))
    minari = SimpleNamespace(iterate_episodes=lambda: [episode] * 2, observation_space=space)
    dataset = read_dataset(minari)
    assert dataset.observations["x"].tolist() == [0, 1, 0, 1]
    assert (dataset.observation_space, dataset.terminated.tolist()) == (space, [0, 1, 0, 1])
