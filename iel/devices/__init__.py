"""OpenCL devices and kernels."""
