"""Who trains, for how many steps, and when they arrive. Nothing here depends on training."""
