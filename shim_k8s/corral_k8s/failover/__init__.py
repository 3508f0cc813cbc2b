"""Running several replicas, of which one schedules."""
