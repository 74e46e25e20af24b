"""`ortpatch plugin`: finds subgraphs and replaces them, with plugins written for Polygraphy or for us."""
