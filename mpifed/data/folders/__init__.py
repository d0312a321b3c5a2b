"""Which files of a folder may be data, and which are hidden files or copies."""
