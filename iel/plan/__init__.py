"""Task graphs and plans, as a pure core."""
