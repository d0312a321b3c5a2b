"""A client's whole descent in one native call, for CPUs."""
