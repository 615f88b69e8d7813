"""The variables that take effect only in a process that has yet to load its libraries."""

import re

AT_START = re.compile(
    r"THREADS$|VISIBLE_DEVICES$|^(TZ|LANG)$|^(LD|DYLD|LC|MALLOC|GLIBC|G?OMP|KMP|MKL|OPENBLAS|BLIS|NPY|NUMBA|"
    r"GFORTRAN|CUDA|CUBLAS|CUDNN|NCCL|HIP|HSA|ROCM|ZE|POCL|OCL|TF|XLA|JAX|KERAS|(PY)?TORCH|HF|TRANSFORMERS|"
    r"POLARS|HDF5|SKLEARN|SCIPY)_|^(PYTHON[A-Z]|MPL[A-Z]|MATPLOTLIB)"
)


def is_read_at_start(name: str) -> bool:
    return bool(AT_START.search(name))
