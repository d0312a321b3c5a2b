"""Tables and figures from traces, with neither torch nor MPI.

Each trace becomes a `RunSummary`, and runs that differ only in their seed form a `Series`. A `Comparison` has a
`Line` for each series and model, and ranks the lines. The table and the figures show a comparison.
"""
