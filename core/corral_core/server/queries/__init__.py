"""corral.v1.Query. `query_service` takes the calls, and the rest make its answers."""
