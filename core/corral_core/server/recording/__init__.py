"""Recording the calls into the scheduler, and making them again."""
