"""Defines what is stored: records, the codec for their values, and the protocol that a store implements."""
