"""Implements `mcptop report`, which prints the Markdown that `mcptop.history.report` writes."""

from argparse import Namespace

from mcptop.cli.history import query
from mcptop.cli.machine.present import unsupervised_size
from mcptop.control.status_now import status_at
from mcptop.history.reader import Reader
from mcptop.history.report import write_report
from mcptop.history.report_present import Present


def report(args: Namespace) -> int:
    present = Present(status_at(args.socket), unsupervised_size(args))

    def write(reader: Reader, _supervised: list[str]) -> str:
        return write_report(
            reader, args.since, args.server, with_logs=args.with_logs, present=present
        )

    print(query.read_history(args, write, takes_unsupervised=True), end="")
    return 0
