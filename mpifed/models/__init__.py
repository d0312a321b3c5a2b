"""Built-in networks, users' modules and losses."""
