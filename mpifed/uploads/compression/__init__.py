"""Compressors, and the stage that sends each update through one."""
