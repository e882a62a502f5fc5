"""What the cluster path adds to a round trip."""
