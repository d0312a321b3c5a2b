"""Text, spreadsheets and Python code that users bring."""
