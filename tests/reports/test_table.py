"""The table that commands print."""

from tui.cli.output import print_table


def test_columns_line_up_beside_wide_characters(capsys):
    print_table(["NAME", "STATE"], [["飞桨", "failed"], ["torch", "ok"]])
    assert capsys.readouterr().out == "NAME   STATE\n飞桨   failed\ntorch  ok\n"
