"""Runs the build's stages in a container or on the host. The same code runs in both."""
