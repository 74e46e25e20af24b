"""Models as today's exporters and quantizers write them: real ones, and small ones for the tests."""
