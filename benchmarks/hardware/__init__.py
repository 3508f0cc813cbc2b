"""Workloads with devices and domains. They need corral.v1, so only the core runs them."""
