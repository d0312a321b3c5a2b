"""Where a release's numbers were wrong. CHANGELOG.md gives the reasons."""

CORRECTED = {
    # Its algorithm takes two steps after each descent, which were free.
    "own_loss_and_mask": ("rounds/sim_time", "updates/start_time", "updates/compute_seconds"),
}
"""For each case, patterns of the columns that are not held to the release."""
