"""The measuring protocol's own length. It stands apart so that --help can show it at once."""

ROUNDS = 5
WINDOW_S = 10.0
