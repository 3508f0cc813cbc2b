"""What it costs to start work now, and the market in which bids decide that."""
