import json

import pytest

from somrl.experiments.comparison.store import slugify


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 400}, "=600, not 400"),
        ({"episodes": 6}, "episodes=5, not 6"),
        ({"contenders": [{"label": "a", "settings": {"maps": 2}}]}, "maps=16, not 2"),
        (
            {
                "environments": [
                    {"id": "custom_components:Corridor-v0", "eval_args": {"reward_scale": 2}}
                ]
            },
            "reward_scale=None",
        ),
    ],
)
def test_store_rejects_changed_settings_until_redone(run_comparison, change, message):
    defaults = {"seeds": 1, "contenders": [{"label": "a", "settings": {"maps": 16}}]}
    first = run_comparison(**defaults)
    with pytest.raises(ValueError, match=message):
        run_comparison(**defaults | change)
    assert run_comparison(**defaults).runs == first.runs
    assert run_comparison(**defaults | change, redo_changed=True).ran == 1


def test_store_detects_changed_default_and_corrupt_result(run_comparison, tmp_path):
    run_comparison(seeds=1)
    [file] = tmp_path.glob("out/runs/*/*/*/result.json")
    stored = json.loads(file.read_text())
    stored["settings"]["agent_settings"]["gamma"] = 0.5
    file.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=r"agent_settings\.gamma=0\.5"):
        run_comparison(seeds=1)
    file.write_text("{")
    with pytest.raises(ValueError, match=r"result\.json is corrupt"):
        run_comparison(seeds=1)


def test_long_list_setting_is_abridged_and_compared_by_item(run_comparison, tmp_path):
    worlds = [tmp_path / f"room-{number}.txt" for number in range(12)]
    for world in worlds:
        world.write_text("\n".join(["." * 12] * 12))

    def run_planner(worlds, **options):
        task = {"id": "somrl/Navigation-v0", "args": {"world": worlds}}
        return run_comparison(
            environments=[task], contenders=["potential-field"], seeds=1, episodes=1, **options
        )

    page = (run_planner(worlds[:11], report=True).folder / "report.html").read_text(
        encoding="utf-8"
    )
    assert "and 8 more" in page
    assert ">Success<" in page
    assert ">Collisions<" in page
    with pytest.raises(ValueError, match=r"11 items in env_args\.world, not 12"):
        run_planner(worlds)
    with pytest.raises(ValueError, match=r"env_args\.world\[10\]="):
        run_planner([*worlds[:10], worlds[11]])


def test_slugify_returns_distinct_safe_names():
    names = [slugify(label) for label in ("a b", "a/b", "a-b", "..", ".", "é" * 200, "x" * 200)]
    assert len(set(names)) == 7
    assert all(0 < len(name) < 80 and not set(name) & set("./\\") for name in names)
