"""A log's bytes as text."""

import subprocess
import sys

import pytest

from tests.rig import ROOT
from tui.base.encoding import decode_line, wide_encoding

COLOURED = "[ 3%] \x1b[32mBuilding CXX object ops.o\x1b[0m\r\n\x1b[31mKilled\x1b[0m\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
@pytest.mark.parametrize(
    "line", ["ok", "错误", "ld: 最后的链结失败: 设备上没有空间", "\x1b[31m错误\x1b[0m", "編譯 a.cc"]
)
def test_a_line_in_either_encoding(line, encoding):
    assert decode_line(line.encode(encoding)) == line


def test_bytes_that_fit_no_encoding_are_replaced():
    assert decode_line(b"\xff " + "错误".encode()) == "\ufffd 错误"


@pytest.mark.parametrize("encoding", ["utf_16", "utf_16_le", "utf_16_be", "utf_32"])
def test_a_wide_encoding_is_found_in_a_coloured_log(encoding):
    assert wide_encoding(COLOURED.encode(encoding)) == encoding


@pytest.mark.parametrize("zeros", [0, 1, 100, 1000])
def test_zero_bytes_in_a_plain_log_do_not_make_it_wide(zeros):
    assert wide_encoding(b"\0" * zeros + COLOURED.encode()) is None


def test_utf8_does_not_load_the_detector():
    code = (
        "import sys; from tui.diagnosis import diagnose_text; diagnose_text('已杀死');"
        "sys.exit('charset_normalizer' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
