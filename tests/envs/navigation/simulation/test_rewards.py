import pytest

from somrl.envs.navigation.kinematics import DISCRETE_MOTIONS, MAX_STEP_LENGTH
from somrl.envs.navigation.simulation import rewards

HALL = "......... " * 3
FORWARD = list(DISCRETE_MOTIONS["omni"]).index("forward")
WIDE_HALL = "......... " * 5
DIFFERENTIAL = {"drive": "differential", "guidance": "straight"}
ACTION_NAMES = list(DISCRETE_MOTIONS["differential"])


@pytest.mark.parametrize("sparse", [False, True])
def test_rewards_match_analytic_values(make_text_env, sparse):
    def take_first_step(x, goal_x):
        env = make_text_env(
            HALL, start=(x, 1.5, 0), goal=(goal_x, 1.5), sparse_reward=sparse, guidance="straight"
        )
        env.reset()
        return env.step(FORWARD)[1:]

    def compute_dense_reward(distance):
        return 0 if sparse else distance * rewards.PROGRESS_REWARD - rewards.STEP_COST

    def make_expected(reward, success=False, collided=False):
        info = {"is_success": success, "collided": collided}
        return pytest.approx(reward, abs=0.01), success or collided, False, info

    assert take_first_step(1, 8) == make_expected(compute_dense_reward(MAX_STEP_LENGTH))
    assert take_first_step(1, 1.39 + MAX_STEP_LENGTH) == make_expected(
        compute_dense_reward(MAX_STEP_LENGTH) + rewards.SUCCESS_REWARD, True
    )
    penalty = 1 if sparse else rewards.COLLISION_PENALTY
    assert take_first_step(8.75, 1) == make_expected(
        compute_dense_reward(-0.04) - penalty, collided=True
    )


def test_differential_drive_penalties_match_analytic_values(make_text_env):
    env = make_text_env(WIDE_HALL, **DIFFERENTIAL, start=(3, 2, 0), goal=(8, 2))
    assert env.reset()[0]["turning"] == 0
    observation, reward, *_ = env.step(ACTION_NAMES.index("turn left"))
    assert observation["turning"] == pytest.approx(0.75)
    assert reward == pytest.approx(-rewards.STEP_COST)
    reward = env.step(ACTION_NAMES.index("turn right"))[1]
    assert reward == pytest.approx(-rewards.STEP_COST - 0.75 * rewards.OSCILLATION_COST)
    reward = env.step(ACTION_NAMES.index("back"))[1]
    assert reward == pytest.approx(-rewards.STEP_COST - 0.08 * (1 + rewards.REVERSING_COST))

    beside_wall = 0.165 + rewards.PROXIMITY_COST_RANGE / 2
    observation, _ = env.reset(options={"start": (3, beside_wall, 0), "goal": (8, beside_wall)})
    assert observation["turning"] == 0
    expected = MAX_STEP_LENGTH - rewards.STEP_COST - rewards.PROXIMITY_COST / 2
    assert env.step(ACTION_NAMES.index("forward"))[1] == pytest.approx(expected, abs=1e-4)
