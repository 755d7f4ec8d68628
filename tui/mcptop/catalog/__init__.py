"""The catalog: stored answers to clients' openings, for servers with `lazy = true`.

An *opening* is a client's handshake and its lists. `lookup.py` decides whether a stored answer may
be used, and gives a hit or a miss with its reason. `stand_in.py` answers a session from such hits
while there is no generation. `writer.py` stores what a real generation says.
"""
