"""Where a release's numbers were wrong. CHANGELOG.md gives the reasons."""

CORRECTED = {}
"""For each case, patterns of the columns that are not held to the release."""
