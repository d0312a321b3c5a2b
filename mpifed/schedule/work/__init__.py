"""The kinds of `[work]`. Each is a rule for the number of local steps."""
