"""The search for the highest maximum. Strategies propose values, and `race` runs the most promising of them.

`starts` has the strategies that begin afresh, and `moves` those that begin from the best maximum so far.
"""
