"""What a call can change in its process, and how that is undone before the next task."""
