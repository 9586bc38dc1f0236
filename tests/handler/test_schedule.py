import pytest

from tbhandler.handler.schedule import Schedule

NEITHER, SCALARS, HEAVY, BOTH = (False, False), (True, False), (False, True), (True, True)


@pytest.mark.parametrize(
    ("every_n", "heavy_every_n", "before", "step", "mark", "due"),
    [
        (20, None, 18, 19, "", NEITHER),
        (20, None, 19, 20, "", BOTH),
        (20, None, 20, 21, "", NEITHER),
        (20, None, -1, 0, "", BOTH),
        (20, None, 15, 25, "", BOTH),
        (20, None, 21, 39, "", NEITHER),
        (20, None, 1, 1000, "", BOTH),
        (20, None, 20, 20, "", NEITHER),
        (20, None, 6, 7, "is_last", BOTH),
        (20, None, 6, 7, "ends_epoch", BOTH),
        (1, None, 6, 7, "", BOTH),
        (20, 50, 19, 20, "", SCALARS),
        (20, 50, 49, 50, "", HEAVY),
        (20, 50, 99, 100, "", BOTH),
        (20, 50, 6, 7, "is_last", BOTH),
        (20, 50, 6, 7, "ends_epoch", SCALARS),
        (20, 0, 19, 20, "is_last", SCALARS),
        (20, -1, -1, 0, "", SCALARS),
        (0, None, 19, 20, "is_last", NEITHER),
        (-1, 5, 4, 5, "ends_epoch", NEITHER),
    ],
)
def test_what_is_due(every_n, heavy_every_n, before, step, mark, due):
    marks = {mark: True} if mark else {}
    assert Schedule(every_n, heavy_every_n).due(before, step, **marks) == due
