"""Loading users' Python code, and finding out what it reads and remembers."""
