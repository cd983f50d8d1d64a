"""Training one stage: batches, losses, the optimiser and the loop."""
