"""The release's number."""

__version__ = "2.0.0"
