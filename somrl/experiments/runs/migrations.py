"""Migrations of the JSON that runs, comparisons and tuning store. Reading rewrites no file."""

from typing import Any

from somrl.envs import ENV_ID

RUN_FORMAT = 2  # of run.json; a file of format 1 has no `format` key
OLD_NAME = "wanderlust"
NEW_NAME = "shaping_scale"
# `ActorCritic` had these settings until 0.4.3, and rejected any value that had an effect.
DISCRETE_ACTION_SETTINGS = {"epsilon", "temperature", "optimism", "action_levels", "action_map"}


def rename_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with the current names, in the same order."""
    return {NEW_NAME if name == OLD_NAME else name: value for name, value in settings.items()}


def migrate_agent_settings(agent: object, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the current form of the stored `settings` of the agent named `agent`.

    Reporting must not import user code, so a subclass of `ActorCritic` is recognised by a setting.
    """
    is_actor_critic = str(agent).lower() == "actor-critic" or "alpha_actor" in settings
    removed = DISCRETE_ACTION_SETTINGS if is_actor_critic else set()
    if settings.get("model_steps", 0) is None:  # 0.5.0's value for the default
        removed = removed | {"model_steps"}
    if {OLD_NAME, "replays", "capacity"} <= settings.keys():  # all settings, from before the model
        settings = settings | {"model_steps": 0}
    return rename_settings({name: settings[name] for name in settings if name not in removed})


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the current form of a stored `RunConfig`. Other keys are kept."""
    settings = migrate_agent_settings(config.get("agent"), config.get("agent_settings", {}))
    return config | {"agent_settings": settings}


def migrate_run_file(content: dict[str, Any], default_format: int) -> dict[str, Any]:
    """Return the arguments of `RunConfig` from the content of a run.json of any format."""
    config = migrate_config(content)
    if config.pop("format", default_format) == 1 and config.get("env", "").endswith(ENV_ID):
        config["env_args"] = {"guidance": "straight"} | config.get("env_args", {})  # its default
    return config


def migrate_commands(text: str) -> str:
    """Update the setting names in the command lines that `text` contains."""
    return text.replace(f"--set {OLD_NAME}=", f"--set {NEW_NAME}=")


def get_legacy_label(label: str) -> str:
    """Return the label that a contender had in 0.4.3. It includes the names of swept settings."""
    return label.replace(f" {NEW_NAME}=", f" {OLD_NAME}=")
