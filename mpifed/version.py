"""The release's number."""

__version__ = "1.0.0"
