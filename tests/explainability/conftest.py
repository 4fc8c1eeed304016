from agent_fixtures import car_agent, switch_agent  # noqa: F401
