"""The tasks, a file each: which outputs fit the targets, their loss, and how they are scored."""
