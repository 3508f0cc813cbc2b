"""A node's GPUs and NPUs, and which of them a request gets."""
