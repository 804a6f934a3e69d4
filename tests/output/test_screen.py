import random

import click

from taylorfit.output.screen import Screen, ScreenColumn


def lines(screen):
    return click.unstyle(screen.text()).splitlines()


def test_numbers_line_up_on_their_points():
    screen = Screen(80)
    screen.table(
        [ScreenColumn("term", ["1", "x", "名"], numeric=False)], [ScreenColumn("gap", ["-12.5", "1e-7", "0.25"])]
    )
    assert lines(screen) == ["term     gap", "----  ------", "1     -12.5", "x       1e-7", "名      0.25"]


def test_extras_come_only_where_there_is_room():
    for width, titles in ((10, ["a", "b"]), (20, ["a", "b", "c"])):
        screen = Screen(width)
        screen.table([ScreenColumn("a", ["1"])], [ScreenColumn("b", ["12345"])], [[ScreenColumn("c", ["12345"])]])
        assert lines(screen)[0].split() == titles


def test_any_table_fits_and_no_number_is_cut():
    draw = random.Random(0)
    for _ in range(100):
        screen = Screen(draw.randint(40, 140))
        cells = [
            [f"{draw.gauss(0, 100):.{draw.randint(3, 10)}g}" for _ in range(3)] for _ in range(draw.randint(1, 12))
        ]
        names = ScreenColumn("term", ["(long-2)*" * draw.randint(1, 20)] * 3, numeric=False)
        screen.table([names], [ScreenColumn("a rather long title", column) for column in cells])
        assert max(map(len, lines(screen))) <= screen.width
        assert {cell for column in cells for cell in column} <= set(" ".join(lines(screen)).split())


def test_users_text_stays_text():
    screen = Screen(80)
    screen.say("[bold]a\x1b[31m\nb")
    assert screen.text() == r"[bold]a\x1b[31m\nb"
