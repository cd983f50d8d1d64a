"""What is found out about trained weights: scores, operation counts and measured work."""
