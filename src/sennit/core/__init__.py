"""This package is what runs inside a run: recorded calls, their replay, and the limits on them."""
