"""What travels between device and aggregator."""
