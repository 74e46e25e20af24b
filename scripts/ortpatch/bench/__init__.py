"""How fast our wheel is, beside its peers."""
