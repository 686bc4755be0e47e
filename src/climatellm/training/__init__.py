"""Windows, losses and the one training loop."""
