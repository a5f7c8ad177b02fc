"""Covariances and the inference that follows from them. The lanes have theirs in the kernels."""
