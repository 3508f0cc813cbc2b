"""Benchmarks of `corral k8s` on a real API server."""
