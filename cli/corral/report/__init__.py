"""The page that `corral simulate --report` writes."""
