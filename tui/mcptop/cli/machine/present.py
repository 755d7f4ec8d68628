"""Takes the scan behind the one total that `doctor`, `status` and `report` print."""

from argparse import Namespace

from mcptop import home


def unsupervised_size(args: Namespace) -> int | None:
    """Returns the footprint of the servers that hosts run themselves, or None if it is unknown."""
    from mcptop.census.census import Census
    from mcptop.census.recognise.table import NoSuchProcess

    # Any other socket may lead to another machine, of which a scan here says nothing.
    if args.socket != home.socket_path():
        return None
    try:
        return Census(args.under).scan().totals.footprint
    except NoSuchProcess:
        return None
