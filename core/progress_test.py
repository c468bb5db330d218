from feedline import core


def test_a_small_step_after_a_large_one_is_shown(capsys, monkeypatch):
    monkeypatch.setattr(core._progress, "_IN_LOG", (0, 0))
    with core.progress("Reading", 100, "rows") as advance:
        for rows in (1, 98, 1):
            advance(rows)
    assert "Reading: 100%" in capsys.readouterr().err


def test_work_past_an_estimated_total_is_counted(capsys, monkeypatch):
    monkeypatch.setattr(core._progress, "_IN_LOG", (0, 0))
    with core.progress("Reading", 100, "bytes") as advance:
        for size in (60, 60, 2000):
            advance(size)
    shown = capsys.readouterr().err
    assert "60/100 bytes" in shown
    assert "Reading: 2,120 bytes" in shown
