"""Stored runs are never reused after their code, files or somrl version have changed."""

import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

import somrl
from somrl.experiments.execution import fingerprint

FILES = {
    "task.py": """
from pathlib import Path
import gymnasium as gym
from custom_components import Corridor
from parts import sizes

class Custom(Corridor):
    def __init__(self, directory):
        total = sum(int(path.read_text()) for path in Path(directory).iterdir())
        super().__init__(sizes.REWARD_SCALE * total)
        self.extra = Path("".join(["ex", "tra"])).read_text()

    def close(self):
        with open("journal.txt", "a") as journal:
            journal.write("closed")

gym.register("Custom-v0", Custom, max_episode_steps=5)
""",
    "parts/sizes.py": "REWARD_SCALE = 1",
    "learner.py": "import somrl\nclass Custom(somrl.QLearning): ...",
    "levels/a": "1",
    "extra": "",
    "listed.bin": "",
    "notes.txt": "",
    "unused.py": "",
}
CUSTOM_SETTINGS = {
    "environments": [{"id": "task:Custom-v0", "args": {"directory": "levels"}}],
    "contenders": ["learner:Custom+custom_components:SignQuantiser"],
    "files": ["listed.bin"],
    "seeds": 1,
    "steps": 20,
}


@pytest.mark.parametrize(
    "name",
    ["task.py", "parts/sizes.py", "learner.py", "levels/a", "levels/b", "extra", "listed.bin"],
)
def test_fingerprint_detects_edited_file(run_comparison, write_project, name):
    write_project(FILES)
    first = run_comparison(**CUSTOM_SETTINGS)
    write_project({name: FILES.get(name, "2") + "\n"})
    with pytest.raises(ValueError, match=f"another version of .*{name}: "):
        run_comparison(**CUSTOM_SETTINGS)
    assert somrl.compare(first.folder, report=False).runs == first.runs
    assert run_comparison(**CUSTOM_SETTINGS, redo_changed=True).ran == 1
    assert run_comparison(**CUSTOM_SETTINGS).ran == 0


def test_fingerprint_ignores_unused_files_outputs_and_moves(
    run_comparison, write_project, monkeypatch
):
    write_project(FILES)
    run_comparison(**CUSTOM_SETTINGS)
    write_project({"notes.txt": "new", "unused.py": "x = 1"})
    assert run_comparison(**CUSTOM_SETTINGS).ran == 0
    moved = shutil.copytree(Path.cwd(), Path.cwd().with_name("project-moved"))
    write_project({})
    monkeypatch.chdir(moved)
    monkeypatch.syspath_prepend(moved)
    assert run_comparison(**CUSTOM_SETTINGS).ran == 0


def test_compare_rejects_module_edited_after_import(run_comparison, write_project):
    write_project(FILES)
    run_comparison(**CUSTOM_SETTINGS)
    Path("parts/sizes.py").write_text("REWARD_SCALE = 2")
    with pytest.raises(ValueError, match=r"sizes\.py was edited after its import"):
        run_comparison(**CUSTOM_SETTINGS, redo_changed=True)


def test_fingerprint_includes_ros_map_image(run_comparison, write_project):
    ros = "image: room.pgm\nresolution: 0.5\norigin: [0, 0, 0]\n"
    ros += "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
    write_project({"room.yaml": ros, "room.pgm": "P2 12 12 255\n" + "254 " * 144})
    task = {"id": "somrl/Navigation-v0", "args": {"world": "room.yaml", "max_episode_steps": 2}}
    settings = {"environments": [task], "contenders": ["potential-field"], "seeds": 1}
    run_comparison(**settings)
    write_project({"room.pgm": "P2 12 12 255\n0 " + "254 " * 143})
    with pytest.raises(ValueError, match=r"another version of room\.pgm"):
        run_comparison(**settings)


def test_fingerprint_includes_only_used_parts_of_script(run_comparison, monkeypatch):
    def run_script(limit=1, power=1, seeds=1):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        source = f"import somrl\nLIMIT, SEEDS = {limit}, {seeds}\n" + "\n" * seeds
        source += f"class Custom(somrl.QLearning):\n def f(self): return LIMIT ** {power}"
        exec(source, vars(main))
        return run_comparison(contenders=[main.Custom], seeds=seeds, steps=20)

    assert (run_script().ran, run_script(seeds=2).ran) == (1, 1)
    for edit in {"limit": 2}, {"power": 2}:
        with pytest.raises(ValueError, match="another version of __main__:Custom"):
            run_script(**edit)


def test_fingerprint_detects_other_somrl_source_or_version(run_comparison, monkeypatch):
    run_comparison(seeds=1)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="of somrl's learner"):
        patch.setattr(fingerprint, "hash_somrl", lambda component: "edited")
        run_comparison(seeds=1)
    monkeypatch.setattr("somrl.experiments.comparison.store.version", lambda name: "99.0")
    with pytest.raises(ValueError, match=r"somrl [\d.]+, not 99\.0"):
        run_comparison(seeds=1)


def test_hash_somrl_covers_new_packages_and_rejects_missing_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "SOMRL_DIRECTORY", tmp_path)
    compute_digest = fingerprint.hash_somrl.__wrapped__

    def add_package(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(f"name = {name!r}")
        return compute_digest("learner")

    for component in "learner", "robot":
        with pytest.raises(FileNotFoundError, match=component):
            compute_digest(component)
    assert add_package("agents") == add_package("plots") != add_package("renamed")


def test_hash_somrl_covers_every_module_that_learning_depends_on(monkeypatch):
    monkeypatch.setattr(fingerprint, "_hash_files", set)
    root = Path(somrl.__file__).resolve().parent
    names = "agents common encoding explainability exploration exporters quantisers som tabular"
    packages = [*names.split(), "training", "wrappers"]
    expected = {path for name in packages for path in (root / name).rglob("*.py")}
    assert fingerprint.hash_somrl.__wrapped__("learner") >= expected | {root / "loading.py"}
    assert fingerprint.hash_somrl.__wrapped__("robot") == set((root / "envs").rglob("*.py"))
