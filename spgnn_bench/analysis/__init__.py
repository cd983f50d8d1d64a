"""From records to joined results, statistics and verdicts. No torch, and no data set."""
