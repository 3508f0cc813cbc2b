"""kube-scheduler's filters and preferences, as classes and rules for the core."""
