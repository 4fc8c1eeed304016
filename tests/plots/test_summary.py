import subprocess
import sys

from PIL import Image

from somrl.plots.summary import save_summary


def test_save_summary_accepts_missing_monitor_file(car_agent, tmp_path):
    paths = save_summary(car_agent, tmp_path / "monitor.csv", tmp_path)
    assert [path.name for path in paths] == ["learning_curve.png", "policy.png"]
    with Image.open(paths[1]) as image:
        assert (0x00, 0x72, 0xB2) in dict(map(reversed, image.convert("RGB").getcolors(2**24)))


def test_save_summary_imports_matplotlib_lazily_and_never_pyplot(tmp_path):
    code = """
import sys, gymnasium, somrl
agent = somrl.QLearning(gymnasium.make("FrozenLake-v1"))
assert "matplotlib" not in sys.modules
from somrl.plots.summary import save_summary
save_summary(agent, "monitor.csv", ".")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
