"""What modules call while they run."""
