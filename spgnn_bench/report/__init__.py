"""From joined results to tables, figures and documents. No torch, and no data set."""
