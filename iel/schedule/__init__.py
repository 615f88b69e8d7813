"""The scheduler: a pure state machine that decides what runs where."""
