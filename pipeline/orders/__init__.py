"""Decides the order of the examples, and which of them each step and process reads."""
