"""Work on the patches. The build imports `patchset`, so this file imports nothing."""
