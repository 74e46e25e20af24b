"""`ortpatch compare`: two runs on the same inputs."""
