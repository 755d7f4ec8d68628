"""Runs the `mcptop` command.

`run` and `connect` go straight to the shim, the small process that a host launches in place of a
server. Hosts wait for it to start, so the command-line parser is imported only afterwards.
"""

import os
import sys


def main() -> int:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in ("run", "connect") and sys.platform != "win32":
        if arguments[:2] == ["run", "--follow"]:
            _follow_project(arguments)
        from mcptop.shim import entry

        if (invocation := entry.parse(arguments)) is not None:
            return entry.attach(invocation)

    from mcptop.cli import dispatch

    return dispatch.main(arguments)


def _follow_project(arguments: list[str]) -> None:
    """Runs what a project's file now defines for an override. Returns if the arguments are bad."""
    from mcptop.config.adopt import follow
    from mcptop.shim import entry

    if not follow.is_following(arguments):
        return
    argv, env = follow.resolve(arguments)
    # Such a server is wrapped already, or its variable would break mcptop's own Python.
    if os.path.basename(argv[0]) == "mcptop" or "PYTHONHOME" in env:
        follow.run_bare(argv, env)
    if (invocation := entry.parse(["run", *arguments[3:], "--", *argv])) is not None:
        invocation.launch.env.update({os.fsencode(name): os.fsencode(env[name]) for name in env})
        sys.exit(entry.attach(invocation))


if __name__ == "__main__":
    sys.exit(main())
