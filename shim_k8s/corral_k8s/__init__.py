"""The Kubernetes shim."""
