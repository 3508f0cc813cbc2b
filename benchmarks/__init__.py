"""Speed and memory of the core, against its targets. Run with scripts/bench."""
