"""From labels as they were written to the targets of a task."""
