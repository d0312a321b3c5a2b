"""What happens to an update between its client and the server's step: stages, and then an aggregator."""
