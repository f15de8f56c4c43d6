"""The steps of Huawei's kernels: one function for each form that `target/kernel_steps.py` names.

Each takes a `VectorUnit` and float32 arrays. The operator rounds the result and gives the gradient.
"""
