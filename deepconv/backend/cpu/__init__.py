"""Kernels for a CPU, written in Python and compiled by LLVM."""
