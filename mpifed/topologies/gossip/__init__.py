"""`topology.kind = "gossip"`: clients that average their models with their neighbours', without a server."""
