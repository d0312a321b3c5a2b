"""Parsing the files that users bring: text, CSV, pickles and HDF5."""
