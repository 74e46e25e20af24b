"""`ortpatch series`: work on the patches."""
