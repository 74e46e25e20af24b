"""Model builders, shared by the tests, the audit and the benchmark. Nothing here runs a model."""
