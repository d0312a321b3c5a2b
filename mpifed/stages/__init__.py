"""What happens to an update on its client, between training and sending."""
