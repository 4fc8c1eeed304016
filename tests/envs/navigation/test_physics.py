import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import shapely
from shapely import affinity

from somrl.envs import ENV_ID
from somrl.envs.navigation.kinematics import MAX_MOTION
from somrl.envs.navigation.physics import CONTACT_DISTANCE

ROOM = shapely.box(0, 0, 10, 10)


def make_exterior(floor):
    return floor.envelope.buffer(5).difference(floor)


def make_footprint(body, pose):
    box = shapely.box(-body.length / 2, -body.width / 2, body.length / 2, body.width / 2)
    return affinity.translate(affinity.rotate(box, pose[2], (0, 0), use_radians=True), *pose[:2])


@pytest.fixture(params=itertools.product(["clutter", 0.04, 0.15, 0.7], range(3)), ids=str)
def random_world(request, make_text_env, to_shapes):
    """Return a random robot in a random world, its obstacles, a generator and a seed function."""
    cell_size, seed = request.param
    rng = np.random.default_rng(seed)
    length, width = rng.uniform(0.15, 0.45, 2)
    settings = {"body_length": length, "body_width": width, "continuous": True}
    settings |= {"sensors": int(rng.integers(5, 30)), "sensor_range": rng.uniform(0.5, 3)}
    if cell_size == "clutter":
        env = gym.make(ENV_ID, dead_ends=True, **settings).unwrapped
        env.reset(seed=seed)
        return (
            env,
            shapely.union_all(
                [
                    make_exterior(ROOM),
                    *to_shapes(env.simulator.episodes[0].scene.obstacles[4:], 256),
                ]
            ),
            rng,
            lambda: seed,
        )
    wall = rng.random((int(4 / cell_size), int(5 / cell_size))) < 0.6 * cell_size**2
    rows = " ".join("".join(row) for row in np.where(wall, "#", ".")[::-1])
    y, x = np.argwhere(wall).T * cell_size
    floor = shapely.box(0, 0, wall.shape[1] * cell_size, wall.shape[0] * cell_size)
    blocked = shapely.union_all(
        [make_exterior(floor), *shapely.box(x, y, x + cell_size, y + cell_size)]
    )
    return (
        make_text_env(rows, cell_size=cell_size, **settings),
        blocked,
        rng,
        lambda: int(rng.integers(999)),
    )


def run_random_steps(random_world, steps):
    """Yield the pose before each step, the action, the observation and the info."""
    env, _, rng, get_seed = random_world
    env.reset(seed=get_seed())
    for _ in range(steps):
        before, action = env.pose, rng.uniform((-0.2, -1, -1), 1)
        observation, _, terminated, _, info = env.step(action)
        yield before, action, observation, info
        if terminated:
            env.reset(seed=get_seed())


def test_rays_agree_with_shapely(random_world):
    env, blocked, *_ = random_world
    for _, _, observation, _ in itertools.islice(run_random_steps(random_world, 60), 0, None, 5):
        x, y, heading = env.pose
        body = make_footprint(env.body, env.pose)
        angles = heading + np.arange(env.body.sensors) * math.tau / env.body.sensors
        rays = shapely.linestrings(
            [[(x, y), (x + 5 * np.cos(a), y + 5 * np.sin(a))] for a in angles]
        )
        to_hit = shapely.distance(shapely.Point(x, y), shapely.intersection(rays, blocked))
        to_edge = shapely.length(shapely.intersection(rays, body))
        expected = np.fmin((to_hit - to_edge) / env.body.sensor_range, 1)
        np.testing.assert_allclose(observation["proximity"], expected, atol=1e-3)


def test_collisions_agree_with_shapely(random_world):
    env, blocked, *_ = random_world
    collisions = 0
    for before, action, _, info in run_random_steps(random_world, 120):
        forward, left, turn = action * MAX_MOTION
        cos, sin = math.cos(before[2]), math.sin(before[2])
        shift = np.array([forward * cos - left * sin, forward * sin + left * cos, turn])
        if info["collided"]:
            collisions += 1
            assert 0 < make_footprint(env.body, env.pose).distance(blocked) < 2 * CONTACT_DISTANCE
        else:
            assert env.pose[:2] == pytest.approx((before + shift)[:2])
            swept = [
                make_footprint(env.body, before + fraction * shift)
                for fraction in np.linspace(0, 1, 8)
            ]
            assert not shapely.intersects(swept, blocked).any()
    assert collisions > 0


def test_small_robot_does_not_tunnel_through_thin_wall(make_text_env):
    rows = " ".join(["." * 50 + "#" + "." * 50] * 50)
    env = make_text_env(rows, cell_size=0.01, body_length=0.02, body_width=0.02, goal_radius=0.01)
    env.reset(options={"start": (0.4, 0.25, 0), "goal": (0.1, 0.25)})
    assert env.step(0)[4]["collided"]  # a whole step would end at 0.6, clear of the wall
    assert env.pose[0] == pytest.approx(0.49, abs=CONTACT_DISTANCE)


def test_collision_is_detected_mid_turn(make_text_env):
    env = make_text_env("....... " * 3, continuous=True)
    corner = math.atan2(0.33, 0.42)
    heading = math.pi - corner - MAX_MOTION[2] / 2
    for x, collides in (env.body.radius - 0.001, True), (env.body.radius + 0.002, False):
        env.reset(options={"start": (x, 1.5, heading), "goal": (6, 1.5)})
        assert env.step([0, 0, 1])[4]["collided"] is collides


@pytest.mark.parametrize("heading", [0, 1e-42, -1e-39, math.pi / 2])
def test_axis_aligned_ray_misses_adjacent_obstacle(make_text_env, heading):
    env = make_text_env("..... ..... ..... ...#. .....")
    observation, _ = env.reset(options={"start": (2.6, 2.7, heading), "goal": (0.5, 0.5)})
    assert observation["proximity"][0] == 1
