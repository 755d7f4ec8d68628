"""The catalog is bounded, in memory and on disk."""

import asyncio

from mcptop.catalog import store
from mcptop.catalog.key import LaunchKey
from mcptop.catalog.store import Answer, CatalogEntry, CatalogStore


def key(number):
    return LaunchKey("s", ["server", str(number)], "/", {})


def entry(size, callers=1):
    answer = Answer(("x" * size,), "content", 0.0)
    answers = {str(caller): {"tools/list": answer} for caller in range(callers)}
    return CatalogEntry(token="t", tags={}, stamps={}, answers=answers)


async def test_a_full_catalog_drops_the_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILES", 3)
    monkeypatch.setattr(store, "MAX_IN_MEMORY", 2 * store.OVERHEAD)
    held = CatalogStore(str(tmp_path))
    for number in range(10):
        held.put(key(number), entry(10))
        await asyncio.sleep(0)
    assert len(list((tmp_path / "catalog").iterdir())) == 3
    assert sum(held.get(key(number)) is not None for number in range(10)) in (3, 4)
    assert held.get(key(9)) == entry(10)


async def test_an_entry_that_is_too_large_loses_its_oldest_callers(tmp_path):
    CatalogStore(str(tmp_path)).put(key(1), entry(2**20, callers=6))
    await asyncio.sleep(0)
    assert list(CatalogStore(str(tmp_path)).get(key(1)).answers) == ["3", "4", "5"]
