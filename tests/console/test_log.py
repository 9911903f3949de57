"""The file, its index and its window, against the plain reading of the same bytes."""

import asyncio
import gzip
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.console.driving import viewing
from tests.console.tmux import Tmux
from tests.rig.cli import stoker
from tui.base import paths
from tui.console.log import file as log_file
from tui.console.log.file import LogFile
from tui.console.log.index import LogIndex
from tui.console.log.search import find_line, text_finder
from tui.console.log.unpack import plain_copy
from tui.diagnosis import diagnose_file

PIECES = st.lists(st.sampled_from([b"\n", b"a", b"E", b"bbbbb", b"c" * 20]), max_size=40)


def walk(step, start):
    found = []
    while (start := step(start)) is not None:
        found.append(start)
    return found


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES.map(b"".join), min_size=1, max_size=3))
def test_no_byte_is_lost_however_the_file_grows(writes):
    with (
        tempfile.NamedTemporaryFile(buffering=0) as out,
        mock.patch.object(log_file, "BLOCK_BYTES", 8),
    ):
        file, content, finder = LogFile(Path(out.name)), b"", text_finder("E")
        index = LogIndex(file, finder)
        for written in writes:
            out.write(written)
            content += written
            file.poll()
            index.extend(60)
            starts = walk(file.after, -1)
            assert b"".join(map(file.line, starts)) == content
            assert walk(file.before, file.size) == starts[::-1]
            numbers = [content.count(b"\n", 0, at) + 1 for at in starts]
            assert [index.line_number(at) for at in starts] == numbers
            errors = [at for at in starts if b"E" in file.line(at)]
            assert walk(index.after, -1) == walk(index.before, file.size)[::-1] == errors
            for direction, nearest in ((1, errors[:1]), (-1, errors[-1:])):
                found = asyncio.run(find_line(file, finder, file.size, direction))
                assert [found] == (nearest or [None])
        file.close()


def test_search_sees_through_colours_and_case():
    data = "x\n\x1b[1merror:\x1b[0m\x1b[K Échec 错误\n".encode()
    for query, found in {"error: échec": [2], "错误": [2], "Error": [], "1m": [], ".": []}.items():
        assert text_finder(query)(data) == found


async def test_the_end_of_a_huge_file_shows_without_reading_the_rest(tmp_path):
    path = tmp_path / "sparse.log"
    with path.open("wb") as file:
        file.seek(200 << 30)
        file.write(b"\nthe very end\n")
    async with viewing(path) as console:
        await console.sees("the very end", "counting lines")


async def test_a_log_that_is_cut_replaced_or_removed(tmp_path):
    path = tmp_path / "a.log"
    path.write_text("a.cc:1:1: error: old\n" * 20_000)
    async with viewing(path) as console:
        await console.sees("20,000 error lines", "Findings")
        await console.press("x", "up", "v")
        path.write_text("cut\n")
        await console.sees("No error lines.", "1 line")
        await console.press("x")
        await console.sees("cut")
        (tmp_path / "new").write_text("replaced\nwith two\n")
        (tmp_path / "new").replace(path)
        await console.sees("replaced", "2 lines")
        await console.sees_no("Findings")
        path.unlink()
        await console.press("up")
        await console.sees("replaced")


async def test_a_line_that_is_written_in_two_parts_is_diagnosed(tmp_path):
    path = tmp_path / "a.log"
    path.write_text("start\nerror: cannot write a.o: No space le")
    async with viewing(path) as console:
        # The first half alone is an unknown error.
        await console.sees("Findings")
        with path.open("a") as file:
            file.write("ft on device\n")
        whole = diagnose_file(path)
        assert "No space left on device" in whole[0].text
        await console.until(lambda: list(console.screen.view.run.findings) == whole, whole)


async def test_a_gbk_line_is_shown_marked_found_and_copied_as_diagnosis_read_it(tmp_path):
    line = "a.cc:1:10: 致命错误：cuda.h：没有那个文件或目录"
    path = tmp_path / "a.log"
    path.write_bytes(f"{line}\nnext\n".encode("gbk"))
    assert diagnose_file(path)[0].text == line
    async with viewing(path) as console:
        await console.sees(f"✗ {line}", "1 error line")
        await console.press("/")
        await console.enter("没有")
        await console.sees("line 1 of 2")
        await console.press("y")
        await console.until(lambda: console.app.clipboard == line)


async def test_foreign_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123456")
    path = tmp_path / "[bold]a.log"
    path.write_bytes(
        b"[/usr/lib/x.so] [with T = float] [@click=app.quit]\r\n"
        b"\x1b[2J\x1bc\x1b]0;title\x07\x1b]8;;http://x\x1b\\safe \xff\x00\x9b\n"
        b"10%\r50%\rdone\n"
        b"\x1b[01;35mmagenta\x1b[m\x1b[K\tplain \x1b[8mshown\n"
        b"https://me:hunter2@proxy hf_abcdef123456\n" + "错误：找不到文件".encode() * 9 + b"\n"
    )
    async with viewing(path) as console:
        await console.sees("[bold]a.log", "[/usr/lib/x.so] [with T = float] [@click=app.quit]")
        await console.sees("safe", "  done", "magenta plain shown", "https://***@proxy ***")
        assert console.text().replace("\n", "").isprintable()
        assert "title" not in console.text()
        assert {strip.cell_length for strip in console.strips()} == {80}
        styles = {s.text.strip(): s.style for strip in console.strips() for s in strip}
        assert styles["magenta"].bold
        assert styles["magenta"].color != styles["plain shown"].color
        assert not styles["plain shown"].conceal


@pytest.mark.parametrize(
    "packed", [gzip.compress("a 错\n".encode(), mtime=0), "a 错\n".encode("utf-16")]
)
def test_a_packed_log_is_viewed_through_a_copy_that_is_removed(tmp_path, packed):
    (tmp_path / "a").write_bytes(packed)
    with plain_copy(tmp_path / "a") as copy:
        assert copy.read_bytes() == "a 错\n".encode()
    assert not copy.exists()


def test_view_refuses_clearly(tmp_path):
    (tmp_path / "a.log").touch()
    causes = {"missing": "No such file", ".": "Is a directory", "a.log": "needs a terminal"}
    for name, cause in causes.items():
        refusal = stoker("view", name, cwd=tmp_path, expect=2).stderr
        assert cause in refusal
        assert "Traceback" not in refusal


def test_a_broken_rule_file_is_named_and_the_log_still_shows(tmp_path):
    rules = paths.config_home() / "rules"
    rules.mkdir(parents=True)
    (rules / "mine.toml").write_text("[[rule\n")
    (tmp_path / "a.log").write_text("the only line\n")
    with Tmux(["view", tmp_path / "a.log"], size=(200, 24)) as terminal:
        terminal.wait_for("the only line", "mine.toml")
        terminal.press("e", "x", "w", "q")
        terminal.wait_for("exit status 0")
