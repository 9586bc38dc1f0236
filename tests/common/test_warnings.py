import time

from tbhandler.common.warnings import Warnings


def test_a_subject_is_news_again_once_it_is_over_or_long_quiet(warnings, monkeypatch):
    said = Warnings()
    for now in (0, 5, 12, 30):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        said.once("lasting", f"lasting at {now}")
        said.once("passing", f"passing at {now}", quiet_secs=10)
    said.forget("lasting")
    said.once("lasting", "back")
    assert warnings() == ["lasting at 0", "passing at 0", "passing at 30", "back"]
