"""The kinds of `[topology]`: who sends models to whom. Their interface is rounds/topology.py."""
