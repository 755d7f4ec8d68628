"""Implements `mcptop serve`, which runs the supervisor in the foreground."""

import os
import resource
import sys
from argparse import Namespace

from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.control import stopped
from mcptop.supervisor import main


def serve(args: Namespace) -> int:
    if notice := stopped.notice_at(args.socket):
        raise CommandError(notice)
    fd_limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def exec_new_release() -> None:
        """Runs the newly installed mcptop under the same pid, which a service manager tracks."""
        resource.setrlimit(resource.RLIMIT_NOFILE, fd_limits)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    code = main.serve(
        config=args.config,
        socket=args.socket,
        http=args.http,
        under=args.under,
        auth=not args.no_auth,
        on_upgraded=exec_new_release,
    )
    if code != BAD_USAGE:
        return code
    from mcptop.cli.running.service import exit_for_bad_config

    return exit_for_bad_config()
