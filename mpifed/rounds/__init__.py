"""What a round works with: its setup, its state, a rank's worker, and the sums that lead to the server's step."""
