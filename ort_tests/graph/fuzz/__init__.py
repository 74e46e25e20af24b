"""A generator of valid graphs around the optimizer's own patterns.

A pattern writes the graph that one pass looks for. Each thing that the pass assumes is a *twist*: a choice that
usually takes its ordinary value. A recipe fixes all choices, so it names one graph, and the twists that a failure
cannot do without name its cause.
"""
