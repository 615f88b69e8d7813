"""How a worker runs a task: one runner per kind of module."""
