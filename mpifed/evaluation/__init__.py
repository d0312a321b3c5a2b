"""Measuring the global and the personal models. Nothing here changes what is trained."""
