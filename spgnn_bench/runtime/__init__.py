"""Running a network: devices, loading weights, feeding crops, and the predictor."""
