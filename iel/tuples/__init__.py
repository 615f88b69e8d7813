"""The tuple space, as a pure store."""
