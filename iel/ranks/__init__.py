"""The roles that ranks play: executive, worker and planner."""
