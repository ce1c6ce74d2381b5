"""Metrics, and the compiled geometry: ball sums and k-th distances."""
