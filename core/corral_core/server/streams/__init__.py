"""The streams of resource managers, in either protocol."""
