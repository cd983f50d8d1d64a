"""Accuracy and energy benchmarks of Spiking Pulse Graph Neural Networks for pose estimation."""

__version__ = "0.2.0"
