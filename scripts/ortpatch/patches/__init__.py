"""The patch set as data: the series file, headers and diffs. Standard library only."""
