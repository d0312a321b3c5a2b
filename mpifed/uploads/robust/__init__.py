"""Rules that withstand attackers."""
