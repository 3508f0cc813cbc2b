"""Who gets a hold, what it keeps, and when that changes."""
