"""`ortpatch inspect`: what a model holds, and whether it fits a target."""
