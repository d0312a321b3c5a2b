"""Aggregation rules that withstand attackers. A round has n updates, of which up to f may come from attackers."""
