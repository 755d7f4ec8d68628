"""Adds to a status what tools have left running."""

from msgspec.structs import replace

from mcptop.control import status
from mcptop.supervisor.control.status import describe, describe_server
from mcptop.supervisor.supervisor import Supervisor


async def describe_with_jobs(supervisor: Supervisor, max_age: float) -> status.Status:
    """A server that has left something running is listed, even if nothing else keeps it."""
    jobs = supervisor.keepers.left_running
    await jobs.refresh(max_age)
    described = await describe(supervisor, max_age)
    servers = {server.name: server for server in described.servers}
    for name in sorted(jobs.servers()):
        server = servers.get(name) or describe_server(supervisor.registry.get(name))
        texts = list(filter(None, [jobs.warning(name)]))
        many = (status.Problem(kind=status.ProblemKind.LEFT_RUNNING, text=text) for text in texts)
        servers[name] = replace(
            server,
            left_running=tuple(job.shown for job in jobs.of(name)),
            warnings=(*server.warnings, *texts),
            problems=(*server.problems, *many),
        )
    return replace(described, servers=tuple(servers.values()))
