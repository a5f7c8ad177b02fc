"""The normal equation with one problem in each SIMD lane."""
