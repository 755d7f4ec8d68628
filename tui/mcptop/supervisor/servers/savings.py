"""Estimates the memory that sleep and pools save, for `status`."""

from mcptop.supervisor.servers.instance import Instance


def memory_saved(instance: Instance) -> int | None:
    """What a process for each of its clients would hold, less what it does hold."""
    if instance.record.generation is not None:
        spared, size = len(instance.clients()) - 1 if instance.is_pooled else 0, instance.footprint
    elif instance.record.asleep and not instance.server.lifecycle.pinned:
        entry = instance.catalog_entry
        spared = len(instance.clients()) if instance.is_pooled else 1
        size = instance.footprint or (entry and entry.footprint) or _usual_size(instance)
    else:
        return None
    return spared * size if spared > 0 and size else None


def _usual_size(instance: Instance) -> int | None:
    """For one that has not run under this supervisor, and whose size the catalog lacks."""
    sizes = (each.peak.footprint for each in reversed(instance.server.ended) if each.peak)
    return next(filter(None, sizes), None)
