"""`mcptop completion`: a shell completion script, made from the parser."""

from argparse import Namespace

import shtab

from mcptop.cli import parser


def completion(args: Namespace) -> int:
    print(shtab.complete(parser.build()[0], args.shell))
    return 0
