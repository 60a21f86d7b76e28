"""The engine protocol."""

from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import pytest

from dayfold.engines import Access, Publication, ReplacePartitions, ReplaceRows, ReplaceTable
from dayfold.model import types
from dayfold.model.errors import BusyError, EngineError
from dayfold.model.types import Column, Kind
from dayfold.sql import as_, checksum, cte, name, sql, union_all, values, verbatim

DAY1, DAY2 = date(2024, 1, 1), date(2024, 1, 2)


def shape(schema):
    return [(column.name.lower(), column.type.kind) for column in schema]


def test_the_catalogue_lists_by_prefix_and_describes(lake):
    lake.make({"id": "integer", "day": "date"}, m_1=[(1, DAY1)], mx1=[])
    lake.make({"price": "decimal(9,2)"}, m_2=[])
    with lake.engine(access=Access.READ) as engine:
        first, second, absent = (lake.table(engine, table) for table in ("m_1", "m_2", "m_3"))
        assert {entry.table for entry in engine.tables(lake.table(engine, "M_"))} == {first, second}
        described = engine.describe_all([first, second, absent])
        assert {table: shape(schema) for table, schema in described.items()} == {
            first: [("id", Kind.INTEGER), ("day", Kind.DATE)],
            second: [("price", Kind.DECIMAL)],
        }
        assert engine.describe(first) == described[first]
        assert engine.describe(absent) is None
        assert shape(engine.columns_of(sql("select id as n from :t", t=first))) == [("n", Kind.INTEGER)]


def test_publishing_replaces_a_slice_once_or_not_at_all(lake):
    with lake.engine() as engine:
        cells = (Column("id", types.INTEGER), Column("dt", types.DATE))
        target, schema = lake.table(engine, "t"), engine.dialect.stored(cells)

        def publish(rows, replaces):
            engine.publish(Publication(target, schema, rows, replaces, partition_by=schema[1].name))
            return sorted(engine.fetch(sql("select * from :t", t=target)))

        assert publish(values(cells, [(1, DAY1), (2, DAY2)]), ReplaceTable()) == [(1, DAY1), (2, DAY2)]
        new, day2 = (
            engine.scratch(values(cells, [(3, DAY2)]), "rows", "Hold the rows."),
            ReplacePartitions(schema[1].name, (DAY2,)),
        )
        assert publish(new, day2) == publish(new, day2) == [(1, DAY1), (3, DAY2)]
        ids = engine.scratch(values(cells[:1], [(1,), (4,)]), "rows", "Hold the rows.")
        assert publish(values(cells, [(4, DAY1)]), ReplaceRows(schema[0].name, ids)) == [(3, DAY2), (4, DAY1)]
        broken = sql("select missing as id, dt from :new", new=new)
        for replaces in (ReplaceTable(), day2):
            with pytest.raises(EngineError):
                publish(broken, replaces)
        assert publish(sql("select * from :new where 1 = 0", new=new), day2) == [(4, DAY1)]
    assert lake.tables() == ["t"]


def test_a_private_table_is_made_once_and_written_by_number(lake):
    lake.make({"id": "integer"}, t=[(1,)])
    cells = (Column("id", types.INTEGER), Column("n", types.INTEGER))
    with lake.engine(access=Access.DRY_RUN) as engine:
        engine.create_private(lake.table(engine, "kept"), engine.dialect.stored(cells), lake.table(engine, "t"))
        assert "CREATE TABLE" in "".join(engine.script)
    assert lake.tables() == ["t"]
    with lake.engine() as engine:
        kept, like, schema = lake.table(engine, "kept"), lake.table(engine, "t"), engine.dialect.stored(cells)
        for row in ((1, 3), (2, 4), (5, 3)):
            with engine.transaction_if_supported():
                engine.exclude_writers(like)
                engine.create_private(kept, schema, like)
                rows = engine.scratch(values(cells, [row]), "rows", "Hold the rows.")
                engine.publish(Publication(kept, schema, rows, ReplacePartitions(schema[1].name, row[1:])))
    assert lake.rows("kept") == Counter([(2, 4), (5, 3)])


def test_local_rows_arrive_unchanged(lake):
    kinds = (types.TEXT, types.INTEGER, types.decimal(20, 3), types.FLOAT, types.BOOLEAN, types.DATE, types.TIMESTAMP)
    schema = tuple(Column(f"c{index}", type_) for index, type_ in enumerate(kinds))
    rows = [
        ('it\'s \\N, "日本"\n\\.\n%s', 2**63 - 1, Decimal("12345678901234567.891"), 0.1, True, DAY1, None),
        ("", -1, Decimal("-0.001"), 1e300, False, None, datetime(2024, 3, 31, 2, 30, 0, 1)),
        (None,) * len(kinds),
    ]
    with lake.engine() as engine:
        taken = engine.upload(engine.local.scratch(values(schema, rows), "rows", "Hold the rows."), schema)
        assert Counter(engine.fetch(sql("select * from :taken", taken=taken))) == Counter(rows)
        assert Counter(engine.fetch(values(schema, rows))) == Counter(rows)


def test_a_checksum_sees_values_but_not_their_order(lake):
    schema = (Column("g", types.INTEGER), Column("a", types.TEXT), Column("b", types.TEXT), Column("n", types.INTEGER))
    groups = [
        [("x", None, 1), ("y", "z", 2)],
        [("y", "z", 2), ("x", None, 1)],
        [(None, "x", 1), ("y", "z", 2)],
        [("x", None, 2), ("y", "z", 1)],
        [("x", "", 1), ("y", "z", 2)],
        [("x", None, -1), ("y", "z", 2)],
        [("x", "NULL", 1), ("y", "z", 2)],
        [("ORD-0009-ITEM-02", None, 1)],
        [("ORD-0000-ITEM-09", None, 1)],
        [("a,b", "c", 1)],
        [("a", "b,c", 1)],
        [("x", None, 1)],
        [("y", "z", 2)],
        [("y", "z", 2)] * 3,
    ]
    rows = values(schema, [(number, *row) for number, group in enumerate(groups) for row in group])
    with lake.engine() as engine:
        total = checksum(engine.dialect.stored(schema[1:]))
        fetched = engine.fetch(sql("select g, :total from :rows as r group by g", total=total, rows=rows))
    sums = {group: int(digits) for group, digits in fetched}
    assert sums[0] == sums[1] == sums[11] + sums[12]
    assert sums[13] == 3 * sums[12]
    assert min(abs(each).bit_length() for each in sums.values()) > 110
    assert len(set(sums.values())) == len(groups) - 1


def test_a_checksum_sees_the_last_digit_of_a_float_and_of_a_time(lake):
    schema = (Column("g", types.INTEGER), Column("f", types.FLOAT), Column("t", types.TIMESTAMP))
    noon = datetime(2024, 1, 1, 12)
    rows = values(schema, [(0, 0.1, noon), (1, 0.10000000000000002, noon), (2, 0.1, noon.replace(microsecond=1))])
    with lake.engine() as engine:
        total = checksum(engine.dialect.stored(schema[1:]))
        assert len(set(engine.fetch(sql("select :total from :rows as r group by g", total=total, rows=rows)))) == 3


def test_a_node_has_one_writer(lake):
    with lake.engine() as first, lake.engine(patience=0.1) as second:
        with first.lock(lake["a"]):
            with pytest.raises(BusyError), second.lock(lake["a"]):
                pass
            with second.lock(lake["b"]):
                pass
        with second.lock(lake["a"]):
            pass


def test_a_dry_run_scripts_what_it_would_write(lake):
    with lake.engine(access=Access.DRY_RUN) as engine:
        schema = engine.dialect.stored((Column("id", types.INTEGER),))
        rows = engine.scratch(
            sql("select :id", id=as_(verbatim("4321"), name(schema[0].name))), "rows", "Hold the rows."
        )
        engine.publish(Publication(lake.table(engine, "t"), schema, rows, ReplaceTable()))
        assert "4321" in "".join(engine.script)
    assert lake.tables() == []


def test_bit_operators_and_null_safe_equality_mean_what_they_do_in_python(lake):
    pairs = [(a, b) for a in (0, 5, 2**61 + 6) for b in (0, 3, 2**60)]
    rows = values((Column("a", types.INTEGER), Column("b", types.INTEGER)), pairs)
    each = """select a, b, a & ~b, (a | b) >> 1, (b << 1) & a + 1, a & b <> 0,
              not nullif(a, 0) is not distinct from nullif(b, 0) from :rows"""
    with lake.engine() as engine:
        assert sorted(engine.fetch(sql(each, rows=rows))) == [
            (a, b, a & ~b, (a | b) >> 1, (b << 1) & (a + 1), a & b != 0, a != b) for a, b in pairs
        ]
        assert engine.fetch(sql("select bit_or(a & 3) | 8 from :rows", rows=rows)) == [(11,)]


def test_ctes_fill_any_table_hole_in_any_statement(lake):
    cells = (Column("n", types.INTEGER),)
    numbers = cte("numbers", values(cells, [(1,), (2,)]))
    doubled = cte("doubled", sql("select n * 2 as n from :numbers", numbers=numbers))
    other = cte("numbers", sql("select a.n + b.n as n from :x as a join :y as b on a.n = b.n", x=numbers, y=doubled))
    everything = union_all([numbers, doubled, other])
    with lake.engine() as engine:
        assert engine.fetch(other) == [(4,)]
        kept = engine.scratch(everything, "all_numbers", "Keep the numbers.")
        assert kept.name.lower().startswith("dayfold_all_numbers_")
        assert sorted(engine.fetch(sql("select n from :kept", kept=kept))) == [(1,), (2,), (2,), (4,), (4,)]
        target = lake.table(engine, "t")
        engine.publish(Publication(target, engine.dialect.stored(cells), everything, ReplaceTable()))
        query = sql("select count(*) from :t where n in (select n from :doubled)", t=target, doubled=doubled)
        assert engine.fetch(query) == [(4,)]


def test_a_dry_run_has_a_comment_above_each_statement_and_names_stay_in_it(lake):
    cells = (Column("id", types.INTEGER), Column("dt", types.DATE))
    with lake.engine(access=Access.DRY_RUN) as engine:
        target, schema = lake.table(engine, "t"), engine.dialect.stored(cells)
        rows = engine.upload(engine.local.scratch(values(cells, [(1, DAY1)]), "given", "Hold a row."), cells)
        rows = engine.scratch(sql("select * from :rows", rows=rows), "copy", "Copy a\nb\rc\u2028d\\")
        for replaces in (ReplaceTable(), ReplacePartitions(schema[1].name, (DAY1,))):
            engine.publish(Publication(target, schema, rows, replaces, schema[1].name, comment="Write t."))
        engine.add_columns(target, (Column("more", types.TEXT),))
        engine.append(target, cells, [(2, DAY2)])
    assert [statement for statement in engine.script if not statement.startswith("-- ")] == []
    assert "-- Copy a b c d\nCREATE" in "".join(engine.script)
    assert "".join(engine.script).count("-- Write t.\n") == 2
