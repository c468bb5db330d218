from feedline import core


def test_a_small_step_after_a_large_one_is_shown(capsys, monkeypatch):
    monkeypatch.setattr(core._progress, "_IN_LOG", (0, 0))
    with core.progress("Reading", 100, "rows") as advance:
        for rows in (1, 98, 1):
            advance(rows)
    assert "Reading: 100%" in capsys.readouterr().err
