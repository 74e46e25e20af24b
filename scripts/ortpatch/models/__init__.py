"""Commands that work on a user's model: inspect, compare and plugin."""
