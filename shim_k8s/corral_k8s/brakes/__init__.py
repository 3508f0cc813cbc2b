"""An operator's brakes, which the shim keeps for the core and obeys itself."""
