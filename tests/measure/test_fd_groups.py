"""A tree's fds are summed so that a leak is one group."""

from mcptop.control.details import FdGroup, ProcessFds
from mcptop.measure.fd_groups import largest_groups


def test_alike_fds_are_one_group_across_names_and_processes():
    exports = [FdGroup("file", f"/srv/export-1{n}.csv", (n,)) for n in range(9)]
    pipes = [FdGroup("pipe", f"read end, other end in sleep[{n}]", (n,)) for n in range(2)]
    others = [FdGroup("file", "/srv/app.log", (1,)), FdGroup("socket", "TCP to db:5432", (2, 3, 4))]
    processes = [
        ProcessFds(pid=1, identity="", groups=(*exports[:4], *pipes)),
        ProcessFds(pid=2, identity="", groups=(*exports[4:], *others)),
    ]
    assert [(group.count, group.name) for group in largest_groups(processes)] == [
        (9, "/srv/export-*.csv"),
        (3, "TCP to db:5432"),
        (2, "read end, other end in sleep"),
        (1, "/srv/app.log"),
    ]
