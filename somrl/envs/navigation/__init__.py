"""The robot navigation environment, `somrl/Navigation-v0`. Lengths are in metres."""

lazy from somrl.envs.navigation.env import NavigationEnv
lazy from somrl.envs.navigation.vector_env import NavigationVectorEnv
