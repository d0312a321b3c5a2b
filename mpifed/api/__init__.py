"""What Python callers use. The package gives each name of it out."""

import os

Place = str | os.PathLike[str]
