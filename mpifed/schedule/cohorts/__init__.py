"""The kinds of `[cohort]`. Each is a policy."""
