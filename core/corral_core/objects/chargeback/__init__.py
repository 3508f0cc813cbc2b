"""Who has used what, for how long. `meter` writes it in the `books`."""
