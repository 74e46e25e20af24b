"""Generates models of one node from the operators' schemas, and judges what the kernels make of them.

schemas -> draft (filled in by a recipe) -> hostile (optional) -> model -> oracle (with bounds) -> campaign.
docs/node-generator.md describes the method.
"""
