"""The network: a convolutional trunk, and a head that corrects its coordinates."""
