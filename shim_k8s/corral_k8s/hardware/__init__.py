"""The seam between the shim and each kind of hardware. family.py says what a kind can do."""
