"""The interface for callers in Python. `mpifed/__init__.py` exports its public names."""

import os

Place = str | os.PathLike[str]
"""A file or a folder, as a caller may give it."""
