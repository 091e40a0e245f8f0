"""Keeps the calls of a model, step or effect within `per_minute` and `concurrency`, across all workers."""
