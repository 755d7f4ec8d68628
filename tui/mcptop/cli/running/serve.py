"""Implements `mcptop serve`, which runs the supervisor in the foreground."""

import asyncio
import os
import resource
import sys
from argparse import Namespace

from mcptop.cli.errors import CommandError
from mcptop.config.model import ConfigError
from mcptop.control import stopped
from mcptop.supervisor.lock import CannotStart
from mcptop.supervisor.main import Options, supervise


def serve(args: Namespace) -> int:
    """Runs the supervisor. If it makes way for a new release, this process becomes that release."""
    if notice := stopped.notice_at(args.socket):
        raise CommandError(notice)
    fd_limits, auth = resource.getrlimit(resource.RLIMIT_NOFILE), not args.no_auth
    options = Options(
        config=args.config, socket=args.socket, http=args.http, under=args.under, auth=auth
    )
    try:
        has_made_way = asyncio.run(supervise(options))
    except CannotStart as error:
        raise CommandError(str(error)) from None
    except ConfigError as error:
        from mcptop.cli.running.service import exit_for_bad_config

        print(f"mcptop: {error}", file=sys.stderr)
        return exit_for_bad_config()
    if has_made_way:
        # An exec keeps the pid, which a service manager tracks.
        resource.setrlimit(resource.RLIMIT_NOFILE, fd_limits)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    return 0
