"""`build.py test`: the suites against an installed wheel, natively or under qemu."""
