"""`topology.kind = "clusters"`: several models, of which each client picks one."""
