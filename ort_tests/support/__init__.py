"""What the suites that test the installed wheel have in common."""
