"""The catalog: stored answers to an opening, for servers with `lazy = true`.

`lookup.py` holds the one question, which gets a hit or a miss with its reason. `stand_in.py` asks
it for a session that has no generation, and `filing.py` stores what a real generation says.
"""
