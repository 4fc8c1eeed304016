"""Upgrade the content of a save file, in place, from an earlier format to the current one.

The keys here are those of the files, which may differ from today's attribute names. An agent's
type is recognised by its state keys, not its class name, so that users' subclasses are migrated.
"""

from typing import Any

import numpy as np

type Tree = dict[str, Any]


def _is_replay_q(state: Tree) -> bool:
    return {"memory", "mean_a", "replayed_at"} <= state.keys()


def _is_actor_critic(state: Tree) -> bool:
    return {"noise", "mu", "mean_mu"} <= state.keys()


def _migrate_to_format_2(saved: Tree) -> None:
    """Add reward shaping, disabled so that further training uses the original algorithm."""
    if (agent := saved.get("agent")) and _is_replay_q(state := agent["state"]):
        zeros = np.zeros(state["memory"]["features"].shape[1])
        agent["settings"]["wanderlust"] = 0.0
        empty_stats = {"count": 0, "mean": zeros, "squares": zeros}
        state["haunts"] = {"states": empty_stats, "changes": empty_stats}
        state |= {"lured": False, "paid": False}


def _migrate_to_format_3(saved: Tree) -> None:
    _add_discrete_dtypes(saved.get("spaces"))
    if som := saved.get("map"):
        _add_estimator_defaults(som["settings"], som["state"])
    if encoder := saved.get("indexer"):
        _add_discrete_dtypes(encoder["space"])
        _add_clip_bounds(encoder["state"])
    if agent := saved.get("agent"):
        _group_heuristic_state(agent["state"])
        _add_empty_slopes(agent["state"])
        agent["state"] |= {"origin": 0, "horizon": agent["settings"]["budget"] or 0}


def _add_discrete_dtypes(node: Any) -> None:
    """Give each Discrete space in the serialised spaces `node` the default dtype."""
    match node:
        case {"discrete": [_, _]}:
            node["discrete"].append("int64")
        case {"tuple": children} | {"dict": children} | [*children]:
            for child in children:
                _add_discrete_dtypes(child)


def _add_estimator_defaults(settings: Tree, state: Tree) -> None:
    if "labels" not in state and settings["rate"] == [0.5, 0.15, 0.02]:
        settings["rate"] = None  # the old default; an explicit rate now selects the online rule
    for key in "names", "output_names", "labels":
        state.setdefault(key, None)
    state["moments"].setdefault("missing", None)


def _add_clip_bounds(encoder: Tree) -> None:
    """Add bounds that are infinite until the next refit, so that every state keeps its indices."""
    reservoir, quantiser = encoder["reservoir"], encoder["quantiser"]
    feature_count = reservoir["slots"].shape[1]
    reservoir["ring"], encoder["origin"] = reservoir["slots"][:5_000], 0
    if {"codebook", "views", "relevance"} <= quantiser.keys():
        quantiser["fences"] = np.full((2, feature_count), [[-np.inf], [np.inf]])
        quantiser["varying"] = feature_count
    # Maps that had only reached the end of their budget were saved as permanently frozen.
    if encoder["budget"] and encoder["due"] > max(0.7 * encoder["budget"], 5_000):
        encoder["learning"] = encoder["learning"].replace("frozen", "generations")


def _add_empty_slopes(state: Tree) -> None:
    """Add slopes over zero features, which leaves the tables piecewise constant."""
    if _is_replay_q(state):
        for table in state["v"], state["a"], state["mean_a"]:
            table["slopes"] = np.zeros((*table["array"].shape, 0))
        shapes = np.zeros((*state["v"]["array"].shape[:2], 2, 0))
        state["cells"] = {"scaling": np.zeros((4, 0)), "shapes": shapes}


def _group_heuristic_state(state: Tree) -> None:
    """Nest the top-level keys of the heuristics. Reward shaping will refit its potential."""
    reward_statistics = state.pop("opening")
    active = {"optimism": {"applied": reward_statistics.pop("valued")}}
    if {"haunts", "lured", "paid"} <= state.keys():
        zeros = 0 * state.pop("haunts")["states"]["mean"]
        shaping = {"fitted_at": 0, "fences": np.stack([zeros] * 2), "mean": zeros, "weights": zeros}
        active["shaping"] = shaping | {"used": state.pop("lured"), "paid": state.pop("paid")}
    state["heuristics"] = {"first_rewards": reward_statistics, "active": active}
    state["masks"] = {"barred": state.pop("barred"), "any": state.pop("masked")}
    state["stream"] = {"resets": state.pop("resets"), "time_limit": 0}


def _migrate_to_format_4(saved: Tree) -> None:
    if agent := saved.get("agent"):
        state = agent["state"]
        if encoder := saved.get("indexer"):
            _fill_empty_reservoir(encoder["state"], state.get("memory"))
        if {"memory", "cells", "replayed_at"} <= state.keys():  # formats 1 and 2 have no slopes
            agent["settings"].setdefault("slopes", False)
        if _is_actor_critic(state):
            state["noise"]["log_shares"] = np.zeros(state["mu"]["array"].shape[2])


def _fill_empty_reservoir(encoder: Tree, buffer: Any) -> None:
    """Frozen maps stored no states, which novelty needs, so take them from the replay buffer."""
    if isinstance(buffer, dict) and "features" in buffer and not encoder["reservoir"]["seen"]:
        states = buffer["features"]
        sample_count = min(5_000, 2**23 // states.shape[1], len(states))
        states = states[np.linspace(0, len(states) - 1, sample_count).astype(int)]
        encoder["reservoir"] = {"slots": states, "ring": states, "seen": len(states)}


def _migrate_to_format_5(saved: Tree) -> None:
    if saved.get("indexer"):
        _add_continual_learner(saved["indexer"]["state"])
    if "agent" in saved or "policy" in saved:
        saved.setdefault("normalisation", None)
        saved.setdefault("wrapper_names", [])
    if "policy" in saved:
        saved["policy"]["mask_classifier"] = None
    if agent := saved.get("agent"):
        settings, state = agent["settings"], agent["state"]
        state["stream"].pop("episode", None)
        _add_mask_sample(state, saved["indexer"])
        _preserve_integer_action_grid(saved)
        if {"memory", "replayed_at"} <= state.keys():
            settings["shaping_scale"] = settings.pop("wanderlust")
            settings["model_steps"] = 0
        if _is_actor_critic(state):  # it no longer inherits what applies to discrete actions
            state.pop("explorer")
            for name in "epsilon", "temperature", "optimism", "action_levels", "action_map":
                settings.pop(name, None)


def _add_continual_learner(encoder: Tree) -> None:
    """Continual maps that are fitted already keep their scale."""
    encoder["continual"], quantiser = None, encoder["quantiser"]
    if encoder["learning"] == "continual":
        levels = quantiser["codebook"]["levels"]
        encoder["continual"] = {
            "tracks_scale": not quantiser["generation"],
            "mean_errors": np.zeros((len(levels), len(levels[0]["metric"]))),
            "is_persistent": np.zeros(len(quantiser["relevance"]), bool),
            "update_count": 0,
            "next_scaling_step": 0,
        }


def _preserve_integer_action_grid(saved: Tree) -> None:
    """Set `action_levels` for an integer Box, which used the default grid of a continuous one."""
    settings, bounds = saved["agent"]["settings"], saved["spaces"][1].get("box")
    if bounds and bounds[0].dtype.kind != "f" and not settings.get("action_levels"):
        settings["action_levels"] = 5 if bounds[0].size == 1 else 3


def _add_mask_sample(state: Tree, encoder: Tree | None) -> None:
    """Take states and their action masks from the replay buffer, if there is one."""
    masks, buffer = state["masks"], state.get("memory")
    features = encoder["state"]["reservoir"]["slots"][:0] if encoder else np.zeros((0, 0))
    action_masks = np.zeros((0, masks["barred"]["array"].shape[2]), bool)
    if encoder and masks["any"] and isinstance(buffer, dict) and "allowed" in buffer:
        capacity = min(2**17, 2**26 // (8 * features.shape[1] + action_masks.shape[1]))
        features, action_masks = buffer["features"][:capacity], buffer["allowed"][:capacity]
    masks |= {"features": features, "allowed": action_masks, "seen_count": len(features)}


def _migrate_to_format_6(saved: Tree) -> None:
    if (agent := saved.get("agent")) and {"memory", "replayed_at"} <= agent["state"].keys():
        settings, state = agent["settings"], agent["state"]
        state["prior"] = None
        if settings.get("model_steps", 0) is None:  # a number that depended on the budget
            settings["model_steps"] = 80 if state["horizon"] <= 50_000 else 0


# To change the format, append a step.
MIGRATIONS = (
    _migrate_to_format_2, _migrate_to_format_3, _migrate_to_format_4, _migrate_to_format_5,
    _migrate_to_format_6,
)  # fmt: skip
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(saved: Tree) -> Tree:
    """Apply every step from `saved["format_version"]` onwards, and return `saved`."""
    for migration in MIGRATIONS[saved["format_version"] - 1 :]:
        migration(saved)
    return saved
