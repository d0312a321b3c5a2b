"""Who trains, for how many steps, and when they arrive. Training reaches it only through a selector's history."""
