"""IEL runs a whole workflow inside one `mpiexec`."""
