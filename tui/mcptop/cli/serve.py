"""`mcptop serve`: the supervisor in the foreground."""

from argparse import Namespace

from mcptop.supervisor import main


def serve(args: Namespace) -> int:
    return main.serve(config=args.config, socket=args.socket, http=args.http, auth=not args.no_auth)
