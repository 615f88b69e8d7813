"""One file per thing a user does, shared by every entry point."""
