"""pymoo and Numba behind plain functions."""
