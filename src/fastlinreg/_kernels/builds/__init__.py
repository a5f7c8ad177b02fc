"""The kernels, compiled once for each precision and instruction set."""
