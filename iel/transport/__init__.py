"""MPI: messages, waiting and launchers."""
