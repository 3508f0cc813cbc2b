"""Who has to leave for some work to fit. Preemption, quotes and holds all ask here."""
