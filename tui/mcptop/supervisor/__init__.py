"""Implements the supervisor, the one process that owns the servers and the control socket.

`main.py` starts and stops it, and `supervisor.py` builds its parts. Each folder imports only from
those after it: control, http, servers, guard, monitor, generations, state.

A call takes this path:

1. `gateway/stdio/client.py` reads the line, and records its id for the next supervisor.
2. The instance's `Session` checks that the generation is what the client expects, and sends it.
3. If there is no generation, the session holds the call, and the lifecycle's `demand_changed` leads
   to a `Spawn` effect. The session then replays the handshake, and sends the call.
4. `Generation` reads the answer, and the session passes it to the client.

A crash takes this one:

1. The keeper reports `exited`, and `Generation` takes the reason from stderr.
2. The lifecycle's `died` counts the crash on the breaker, which leads to `Report` and `Stop`.
3. The monitor makes the crash record, and the session answers the requests that were at the server.
4. The keeper ends what is left and reports `empty`.
5. After the backoff, a held request gets a new generation, or the tripped breaker's error.
"""
