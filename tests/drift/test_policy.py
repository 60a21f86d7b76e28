"""Histories log their drift, and stop at it where told to."""

import pytest

import dayfold
from dayfold.ledger import store
from dayfold.model.events import Statement
from dayfold.schemas import log


def logged(series):
    return series.query("select day(day), change_type, column_name from dayfold_meta.schema_changes order by log_id")


def test_a_fold_stops_until_the_change_is_accepted(series):
    series.write_all("id,v / 1,a", "id,v,w / 1,a,1")
    series.fold(on_drift="stop_on_breaking")
    before = series.stored()
    series.write(4, "id,w / 1,1")
    for _ in range(2):
        with pytest.raises(dayfold.DriftError, match=r"(?s)v removed.*Nothing was written.*accept=..2024-01-04"):
            series.fold()
    assert (series.stored(), logged(series)) == (before, [(2, "ADDED", "w")])
    series.fold(accept="2024-01-04")
    series.write(3, "id,w / 1,1")
    series.fold()
    assert logged(series) == [(2, "ADDED", "w"), (3, "REMOVED", "v")]
    series.write(5, "id,w,x / 1,1,1")
    with pytest.raises(dayfold.DriftError, match="x added"):
        series.fold(on_drift="stop_on_any")
    series.call(dayfold.retract, "2024-01-01")
    assert logged(series) == [(3, "REMOVED", "v")]


def test_the_suggested_rename_needs_no_rebuild(series):
    series.write(1, "id,name / 1,a / 2,b")
    series.fold(on_drift="stop_on_any")
    series.write(2, "id,title / 1,a / 2,b")
    with pytest.raises(dayfold.DriftError, match=r'add `rename={"title": "name"}`'):
        series.fold()
    assert series.fold(rename={"title": "name"}).schema_changes == []


def test_a_column_that_must_be_stored_as_text_is_a_breaking_change(series):
    series.write_all("id,zip / 1,1001", "id,zip / 1,01001")
    with pytest.raises(dayfold.DriftError, match="zip integer to text"):
        series.fold(on_drift="stop_on_breaking")


def test_rereading_an_old_day_of_one_table_is_no_drift(series):
    def fold():
        return dayfold.fold("table:m", "id", day_column="dt", db=series.db).schema_changes

    series.query("create table m as select date '2024-01-01' + n::int as dt, 1 as id from range(3) t(n)")
    fold()
    series.query("alter table m add v int; insert into m values ('2024-01-04', 1, 1), ('2023-12-31', 1, 1)")
    assert [str(change) for change in fold()] == ["2024-01-04 v added"]


@pytest.mark.parametrize("together", [True, False])
def test_a_fold_that_fails_while_logging_loses_no_change(series, monkeypatch, together):
    def refuse(*_):
        raise dayfold.EngineError("refused")

    if not together:  # as on an engine whose transactions cover one table
        monkeypatch.setattr(store, "Transactional", type(None))
    series.write(1, "id,v / 1,a")
    series.fold()
    series.write(2, "id,v,w / 1,b,1")
    with monkeypatch.context() as patched:
        patched.setattr(log.LogTable, "change", refuse)
        with pytest.raises(dayfold.EngineError, match="refused"):
            series.fold()
    assert (len(series.versions()), logged(series)) == (1 if together else 2, [])
    series.fold()
    assert (len(series.versions()), logged(series)) == (2, [(2, "ADDED", "w")])


def test_a_steady_schema_costs_no_statement(series):
    series.write_all("id,v / 1,1.5", "id,v,w / 1,1.5,a")
    series.fold()
    series.write(3, "id,v,w / 1,2,")
    heard = []
    series.fold(listener=heard.append)
    assert not [event for event in heard if isinstance(event, Statement) and "schema_changes" in event.text]
    assert not [event for event in heard if isinstance(event, Statement) and "schema_history" in event.text]
