"""Byzantine clients: who they are, and what they send."""
