"""`topology.kind = "hierarchy"`: edge servers between the clients and the cloud."""
