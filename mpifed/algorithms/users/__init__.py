"""Loading a user's algorithm, and catching the mistakes that would give wrong numbers in silence."""
