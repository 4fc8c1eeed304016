import pytest


def test_world_rejects_too_many_planning_nodes(make_text_env):
    with pytest.raises(ValueError, match=r"drawing\.txt: the map is too large"):
        make_text_env(("." * 50 + " ") * 50, cell_size=100)


def test_start_is_in_goal_region_and_options_last_one_episode(make_text_env):
    env = make_text_env("..#.... ..#.G.. ..#....")
    for seed in range(10):
        env.reset(seed=seed, options={"goal": (1, 1)})
        assert env.pose[0] < 2
        env.reset()
        assert env.pose[0] > 3
        assert env.goal == pytest.approx((4.5, 1.5))
