"""Which nodes an ask may use and prefers, room apart. `filters` joins the rest."""
