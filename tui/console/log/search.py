"""Looking for the next line of some kind, without holding up the screen."""

import asyncio
import time
from itertools import accumulate

from tui.base.ansi import strip_escapes_from_bytes
from tui.base.encoding import decode_line
from tui.console.log.file import LogFile
from tui.console.log.index import Finder

# Work on the event loop is done in slices this long, with a pause for keys and painting between.
SLICE_S = 0.006
PAUSE_S = 0.001


def ignores_case(query: str) -> bool:
    return query == query.lower()


def text_finder(query: str) -> Finder:
    """The query is plain text, found across colour codes, in any case unless it has a capital."""
    needle = query.encode(errors="replace")

    def find(data: bytes) -> list[int]:
        shown = strip_escapes_from_bytes(data)
        if not query.isascii() and not shown.isascii():
            # Only such a query depends on the encoding of the lines.
            text = "\n".join(map(decode_line, shown.split(b"\n")))
            shown = (text.lower() if ignores_case(query) else text).encode()
        elif ignores_case(query):
            shown = shown.lower()
        if needle not in shown:
            return []
        starts = accumulate((len(line) + 1 for line in data.split(b"\n")), initial=0)
        return [at for at, line in zip(starts, shown.split(b"\n"), strict=False) if needle in line]

    return find


async def find_line(file: LogFile, finder: Finder, origin: int, direction: int) -> int | None:
    """The nearest wanted line beyond `origin`, going round the end of the file if need be."""
    generation, blocks = file.generation, file.last_block + 1
    first = file.block_at(origin).number if origin < file.size else file.last_block
    deadline = time.monotonic() + SLICE_S
    for step in range(blocks + 1):
        block = file.read_block((first + step * direction) % blocks)
        for at in finder(block.data)[::direction]:
            if step or (block.start + at - origin) * direction > 0:
                return block.start + at
        if time.monotonic() >= deadline:
            await asyncio.sleep(PAUSE_S)
            if file.generation != generation:
                break
            deadline = time.monotonic() + SLICE_S
    return None
