"""The `iel` command: one file per subcommand."""
