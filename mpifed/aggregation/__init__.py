"""How a round's updates become one: a weighted mean, a private one, or a robust rule."""
