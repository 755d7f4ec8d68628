"""Takes the pictures in this folder from the demo: `uv run screenshots/regenerate.py`.

The PNGs and the GIF need the font DejaVu Sans Mono (Debian: fonts-dejavu-core; Homebrew:
font-dejavu).
"""

import asyncio
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from film import Frames, filming, to_gif
from picture import to_png, to_svg
from textual.pilot import Pilot

from mcptop.demo.show import Show, playing
from mcptop.ui.app import connect

FOLDER = Path(__file__).resolve().parent
SMALL, MEDIUM, LARGE, TILED = (80, 24), (100, 28), (120, 36), (180, 52)
TIMEOUT = 90
LINGER = 2.5
MAX_GIF = 1_500_000
PRIVATE = (str(FOLDER.parent), sys.prefix, sys.base_prefix + "/", f"{Path.home()}/")


async def main() -> None:
    for name in ("NO_COLOR", "TEXTUAL_THEME", "COLORFGBG"):
        os.environ.pop(name, None)
    os.environ |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    async with playing() as show:
        await show.until_a_server_shows()
        # An app draws finer graphs of what it has seen itself, so that one is open all along.
        graphs = asyncio.create_task(graph_pictures(show))
        frames = await tour(show)
        pictures = await large_pictures(show) | await small_pictures(show) | await graphs
    async with playing(["many-terminals"]) as show:
        await show.outcomes["many-terminals"]
        pictures |= await sleep_picture(show)
    for name, svg in [*pictures.items(), *(("demo", svg) for _, svg in frames)]:
        if path := next((path for path in PRIVATE if path in svg), None):
            raise SystemExit(f"{name} shows the path {path}, so nothing was saved")
    if len(gif := to_gif(frames)) > MAX_GIF:
        raise SystemExit(f"demo.gif has {len(gif):,} bytes, so nothing was saved")
    (FOLDER / "demo.gif").write_bytes(gif)
    print("demo.gif")
    for name, svg in pictures.items():
        (FOLDER / f"{name}.svg").write_text(svg, encoding="utf-8")
        (FOLDER / f"{name}.png").write_bytes(to_png(svg, 1 if name == "tiled" else 1.5))
        print(f"{name}.svg, {name}.png")


async def tour(show: Show) -> Frames:
    """The demo as it plays by itself, until it has blamed the tool. Then the Machine tab."""
    async with opened(show, MEDIUM, with_hints=True) as pilot, filming(pilot.app) as frames:
        await picture(pilot, "", "► telegram has tripped")
        await picture(pilot, "", "► One call woke")
        await picture(pilot, "", "► orders leaks", "query .*▲ 2 sockets")
        await asyncio.sleep(LINGER)
        await picture(pilot, "2", "4 superseded")
        await asyncio.sleep(LINGER)
    return frames


async def large_pictures(show: Show) -> dict[str, str]:
    async with opened(show, LARGE) as pilot:
        await select(pilot, "browser")
        await picture(pilot, "right right right right n", "headless-browser")
        await select(pilot, "telegram")
        pictures = {
            "servers": await picture(pilot, "", r"([89]|1\d)\d/128", "query leaves", "▁▁▁"),
            "servers-light": await picture(pilot, "T"),
        }
        await picture(pilot, "T 2", r"4 superseded.*\d%", "this machine's memory")
        pictures["machine"] = await picture(pilot, "g down down", "runs 5 copies", r"MB +\d+%")
        return pictures | {"reap": await picture(pilot, "X", "Reap 9 copies")}


async def small_pictures(show: Show) -> dict[str, str]:
    async with opened(show, SMALL) as pilot:
        await select(pilot, "telegram")
        pictures = {
            "demo-80x24": await picture(pilot, "", "tripped after", "Machine .[34]"),
            "stderr": await picture(pilot, "l", "Client not created"),
        }
        await picture(pilot, "escape")
        pictures["crash"] = await picture(pilot, "{ enter", "crashed on", "why ", "Processes")
        await picture(pilot, "escape N")
        await select(pilot, "orders")
        return pictures | {"tools": await picture(pilot, "o", "query .*▲ 2 sockets")}


async def graph_pictures(show: Show) -> dict[str, str]:
    async with opened(show, TILED) as pilot:
        await picture(pilot, "", "│ . orders ")
        await select(pilot, "orders")
        # The server's first minute fills the shortest window.
        await picture(pilot, "h", r"up (5[5-9] s|\d min) · pid")
        await shortest_window(pilot)
        tiled = await picture(pilot, "", r"\+\d+ +socket", "query .*▲ 2 sockets", "tools/call")
        await pilot.resize_terminal(*MEDIUM)
        return {"tiled": tiled, "graphs": await picture(pilot, "enter", "esc back", "⣿{50}")}


async def sleep_picture(show: Show) -> dict[str, str]:
    async with opened(show, SMALL, with_hints=True) as pilot:
        return {
            "asleep": await picture(pilot, "", "19 connections asleep", r"MB +\d+%", "Nothing is")
        }


@asynccontextmanager
async def opened(
    show: Show, size: tuple[int, int], *, with_hints: bool = False
) -> AsyncIterator[Pilot]:
    hint = show.tip if with_hints else None
    app = await connect(show.socket, embedded=True, under=show.under, hint=hint)
    async with app.run_test(size=size) as pilot:
        yield pilot


async def select(pilot: Pilot, server: str) -> None:
    await pilot.app.run_action(f"select_server({server!r})", pilot.app.screen)
    await picture(pilot, "", f"│▌. {server} ")


async def shortest_window(pilot: Pilot) -> None:
    while not re.search(r" 1 min \d\d:", text_of(pilot)):
        await picture(pilot, "W")


async def picture(pilot: Pilot, keys: str, *patterns: str) -> str:
    """Press the keys, and take the screen once it matches all these patterns."""
    await pilot.press(*keys.split())
    await pilot.pause()
    deadline = time.monotonic() + TIMEOUT
    while True:
        screen = text_of(pilot)
        if all(re.search(pattern, screen) for pattern in patterns):
            return to_svg(pilot.app)
        if time.monotonic() > deadline:
            raise TimeoutError(f"the screen never matched {patterns}:\n{screen}")
        await asyncio.sleep(0.1)


def text_of(pilot: Pilot) -> str:
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


if __name__ == "__main__":
    asyncio.run(main())
