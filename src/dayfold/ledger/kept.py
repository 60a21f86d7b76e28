"""Keeping the rows that a write replaces, and getting an earlier state of a table back from them.

A write's kept rows are the difference that it made: the rows that it removed with the sign +1, and the rows that it
added in their place with the sign -1. Adding them to the table gives the table as it was. New days need no kept rows,
since their dates tell them apart. The kept rows lie beside their table, so they have the readers that it has or fewer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count

from dayfold.engines import Engine, Publication, ReplacePartitions, ReplaceTable
from dayfold.ledger.writes import Addition, NewDays, TableChange, Write, WriteRequest
from dayfold.model.errors import DayfoldError, counted
from dayfold.model.names import TableName, name_key
from dayfold.model.types import INTEGER, TIMESTAMP, Column, Schema, position, widen
from dayfold.sql import (
    Dialect,
    Sql,
    as_,
    by_name,
    case,
    convert,
    cte,
    func,
    internal,
    literal,
    name,
    sql,
    union_all,
    verbatim,
)

_WRITE, _SIGN = "dayfold_write", "dayfold_sign"
_LONGEST_NAME = 63  # bytes, which is PostgreSQL's limit and the shortest

Rows = Sql | TableName


@dataclass(frozen=True)
class Difference:
    """What a write is about to do to one table."""

    change: TableChange
    rows: TableName | None = None  # the rows to keep, if there are any
    schema: Schema = ()  # of those rows, without the sign


def differences_of(engine: Engine, request: WriteRequest, publications: Sequence[Publication]) -> list[Difference]:
    """For the node's own table first, and then for the tables that dayfold keeps beside it."""
    own, differences = request.change.table, []
    for table in dict.fromkeys([own, *(publication.target for publication in publications)]):
        its = [publication for publication in publications if publication.target == table]
        change = request.change if table == own else TableChange(table)
        before, after = (
            (request.before, request.after) if table == own else (engine.describe(table) or (), its[0].schema)
        )
        if engine.dialect.column_list(before) != engine.dialect.column_list(after):
            change = replace(change, before=before)
        is_plain = not (before and its) or (table == own and request.only_adds)
        differences.append(Difference(change) if is_plain else _difference(engine, change, before, its))
    return differences


def _difference(engine: Engine, change: TableChange, before: Schema, publications: Sequence[Publication]) -> Difference:
    """Compare the rows that the publications replace with those that they bring, new days aside."""
    if change.before is None:
        before = common = tuple(Column(column.name, column.type) for column in engine.describe(change.table) or before)
    else:
        common = _common(engine.dialect, before, publications[-1].schema)
    slices = [each.replaces for each in publications]
    conditions = [each.condition() for each in slices if not isinstance(each, ReplaceTable)]
    replaced = conditions[0] if len(conditions) == len(slices) == 1 else literal(True)
    old = sql("select * from :table where :replaced", table=change.table, replaced=replaced)
    new = [_without(engine.dialect, change.addition, each.rows, each.schema) for each in publications]
    sides = [_signed(cte("replaced_rows", old), before, common, 1)]
    sides += [_signed(rows, each.schema, common, -1) for rows, each in zip(new, publications, strict=True)]
    why = f"Find the rows of {change.table} that this write replaces, to keep them."
    rows = engine.scratch(_net(engine.dialect, union_all(sides), common, change.load_time), "kept_rows", why)
    if not engine.fills_scratch:
        return Difference(change, rows, common)
    counts: dict[int, int] = dict(
        engine.fetch(sql("select :sign, count(*) from :rows group by 1", sign=internal(_SIGN), rows=rows))
    )
    change = replace(change, removed=int(counts.get(1, 0)), added=int(counts.get(-1, 0)))
    if change.load_time and change.day_column and change.days:
        change = replace(change, load_times=_load_times(engine, change))
    return Difference(change, rows if counts else None, common)


def keeping(engine: Engine, difference: Difference, number: int, earlier: Sequence[Write]) -> Publication:
    """The publication that keeps a difference's rows. Writes with the same columns share a table."""
    assert difference.rows
    table, dialect = difference.change.table, engine.dialect
    schema = (*difference.schema, *dialect.stored((Column(_WRITE, INTEGER), Column(_SIGN, INTEGER))))
    changes = (change for write in reversed(earlier) for change in write.tables if change.table == table)
    kept = next((change.kept for change in changes if change.kept), None)
    if not kept or dialect.column_list((engine.describe(kept) or ())[:-2]) != dialect.column_list(difference.schema):
        kept = next(free for n in count(1) if engine.describe(free := _kept_name(engine, table, n)) is None)
        engine.create_private(kept, schema, table)
    values = [
        *(name(column.name) for column in difference.schema),
        sql("cast(:n as bigint)", n=number),
        internal(_SIGN),
    ]
    columns = [as_(value, name(column.name)) for value, column in zip(values, schema, strict=True)]
    rows = sql("select :columns from :rows", columns=columns, rows=difference.rows)
    slice_ = ReplacePartitions(dialect.column_name(_WRITE), (number,))
    return Publication(kept, schema, rows, slice_, comment="Keep the replaced rows.")


def forgetting(engine: Engine, writes: Sequence[Write]) -> list[Publication]:
    """The publications that delete these writes' kept rows."""
    numbers: dict[TableName, list[int]] = {}
    for write in writes:
        for kept in filter(None, (change.kept for change in write.tables)):
            numbers.setdefault(kept, []).append(write.number)
    publications = []
    for kept, its in numbers.items():
        if schema := engine.describe(kept):
            nothing = engine.scratch(sql("select * from :kept where 1 = 0", kept=kept), "no_rows", "Prepare no rows.")
            slice_ = ReplacePartitions(engine.dialect.column_name(_WRITE), tuple(its))
            publications.append(Publication(kept, schema, nothing, slice_, comment="Old kept rows are not replaced."))
    return publications


def rows_before(
    engine: Engine, table: TableName, writes: Sequence[Write], only: Sql | None = None
) -> tuple[TableName, Schema]:
    """A scratch table with a table's rows as they were before some writes, and its columns.

    The writes are the table's last ones, oldest first, unless `only` limits the rows to some that no other one touched.
    """
    dialect, schema = engine.dialect, engine.describe(table) or ()
    rows: Rows = cte("stored_rows", sql("select * from :table where :only", table=table, only=only or True))
    changes = [(write, change) for write in reversed(writes) for change in write.tables if change.table == table]
    parts, addition = [_signed(rows, schema, schema, 1)], None
    for place, (write, change) in enumerate(changes, 1):
        addition = change.addition or addition
        if not (change.is_boundary or place == len(changes)):
            parts += _kept_rows(engine, write, change, schema)
            continue
        # The days that were added later are taken out while their columns are still known.
        before = schema if only or change.before is None else change.before
        common = _common(dialect, before, schema)
        later = _without(dialect, addition, cte("later_rows", union_all(parts)), (*schema, _sign_column(dialect)))
        parts = [
            _signed(later, schema, common, name(_sign_column(dialect).name)),
            *_kept_rows(engine, write, change, common),
        ]
        net = _net(dialect, union_all(parts), common, change.load_time)
        rows = engine.scratch(net, "earlier_rows", f"Work out the rows of {table} before write {write.number}.")
        _check_whole(engine, table, rows, write)
        rows, schema = _as_before(engine, rows, common, before or schema, change), before or schema
        parts, addition = [_signed(rows, schema, schema, 1)], None
    return rows if isinstance(rows, TableName) else engine.scratch(rows, "rows", f"Copy {table}."), schema


def _kept_name(engine: Engine, table: TableName, number: int) -> TableName:
    suffix = f"_kept_{number}"
    stem = table.name.encode()[: _LONGEST_NAME - len(suffix)].decode(errors="ignore")
    return engine.resolve(replace(table, name=stem + suffix))


def _sign_column(dialect: Dialect) -> Column:
    return Column(dialect.column_name(_SIGN), INTEGER)


def _common(dialect: Dialect, before: Schema, after: Schema) -> Schema:
    """Columns that hold the rows of both. A column that is stored alike in both keeps its exact type."""
    columns = {name_key(column.name): Column(column.name, column.type) for column in before}
    for column in after:
        old = columns.setdefault(name_key(column.name), Column(column.name, column.type))
        if old.type.kind is not column.type.kind or dialect.type_name(old.type) != dialect.type_name(column.type):
            columns[name_key(column.name)] = Column(old.name, widen(old.type, column.type))
    return tuple(columns.values())


def _signed(rows: Rows, present: Schema, wanted: Schema, sign: int | Sql) -> Sql:
    query = "select :columns, cast(:sign as bigint) as dayfold_sign from :rows"
    return sql(query, columns=by_name(present, wanted), sign=sign, rows=rows)


def _net(dialect: Dialect, signed: Sql, schema: Schema, ignored: str | None) -> Sql:
    """Signed rows, less the equal ones of opposite signs. A window keeps columns that cannot be grouped as they are."""
    compared = [column for column in schema if name_key(column.name) != name_key(ignored or "")]
    values = [convert(name(column.name), column.type, dialect.groupable(column.type)) for column in compared]
    balances = sql(
        """select s.*, sum(dayfold_sign) over (partition by :values) as dayfold_balance,
                  row_number() over (partition by :values order by dayfold_sign desc) as dayfold_place,
                  count(*) over (partition by :values) as dayfold_copies
           from :signed as s""",
        values=values,
        signed=cte("signed_rows", signed),
    )
    query = """select :columns, dayfold_sign from :balances
               where dayfold_place <= dayfold_balance or dayfold_place > dayfold_copies + dayfold_balance"""
    return sql(query, columns=[name(column.name) for column in schema], balances=cte("balances", balances))


def _without(dialect: Dialect, addition: Addition | None, rows: Rows, schema: Schema) -> Rows:
    """The rows as they would be if some new days had not been added."""
    if addition is None:
        return rows
    if isinstance(addition, NewDays):
        query = sql("select * from :rows where not :is_new", rows=rows, is_new=addition.slice.condition())
        return cte("without_new_days", query)
    ends = schema[position(schema, addition.ends) or 0]
    open_end = verbatim(f"CAST({addition.open_end or 'NULL'} AS {dialect.type_name(ends.type)})")

    def is_later(column: str) -> Sql:
        return sql(":time > :after", time=convert(name(column), ends.type, TIMESTAMP), after=addition.after)

    reopened = as_(case([(is_later(ends.name), open_end)], name(ends.name)), name(ends.name))
    columns = [reopened if column is ends else name(column.name) for column in schema]
    query = sql(
        "select :columns from :rows where not :is_new", columns=columns, rows=rows, is_new=is_later(addition.starts)
    )
    return cte("without_new_days", query)


def _kept_rows(engine: Engine, write: Write, change: TableChange, wanted: Schema) -> list[Sql]:
    if not change.kept:
        return []
    if write.is_forgotten or (schema := engine.describe(change.kept)) is None:
        why = "are past keep_replaced_days" if write.is_forgotten else f"were in {change.kept}, which is gone"
        raise DayfoldError(f"{change.table}: the rows that write {write.number} replaced {why}. Nothing was written.")
    query = sql(
        "select * from :kept where :write = :number", kept=change.kept, write=internal(_WRITE), number=write.number
    )
    return [_signed(cte("kept_rows", query), schema[:-2], wanted, internal(_SIGN))]


def _check_whole(engine: Engine, table: TableName, rows: TableName, write: Write) -> None:
    query = sql("select count(*) from :rows where dayfold_sign < 0", rows=rows)
    if engine.fills_scratch and (lacking := engine.fetch(query)[0][0]):
        raise DayfoldError(
            f"{table} no longer has {counted(lacking, 'row')} that write {write.number} left in it, so its earlier "
            "state cannot be worked out. Something other than dayfold has changed it since. Nothing was written."
        )


def _as_before(engine: Engine, rows: TableName, present: Schema, before: Schema, change: TableChange) -> TableName:
    """The rows in the columns that they had. All of them fit those, since they were stored so."""
    columns = by_name(present, before)
    if change.load_time and change.day_column and (index := position(before, change.load_time)) is not None:
        day, time = name(change.day_column), name(before[index].name)
        times = [
            (sql(":day = :its_day", day=day, its_day=datetime.fromisoformat(its).date()), datetime.fromisoformat(at))
            for its, at in change.load_times.items()
        ]
        columns[index] = as_(case(times, time) if times else time, time)
    query = sql(
        "select :columns from :rows where :was_there", columns=columns, rows=rows, was_there=change.before != ()
    )
    return engine.scratch(query, "earlier_table", "Give those rows the columns that they had.")


def _load_times(engine: Engine, change: TableChange) -> Mapping[str, str]:
    """All rows of a day have one load time. Noting it spares keeping the rows in which nothing else changed."""
    assert change.load_time and change.day_column
    query = sql(
        "select :day, max(:time) from :table where :replaced group by 1",
        day=name(change.day_column),
        time=name(change.load_time),
        table=change.table,
        replaced=ReplacePartitions(change.day_column, change.days).condition(),
    )
    return {str(day): str(time) for day, time in engine.fetch(query) if time}


def checksum_of(engine: Engine, table: TableName, watched: str, *, is_quick: bool = False) -> list[str]:
    """The number of rows, a sum over the watched column and, unless `is_quick`, a sum over all columns.

    This only has to notice a table that somebody else changed, and it runs every day, so it uses the engine's own hash.
    That may change with the engine's version, so a hash of a constant is noted beside it.
    """
    columns = sorted(() if is_quick else engine.describe(table) or (), key=lambda column: name_key(column.name))
    sums = [func("quick_checksum", name(watched))]
    sums += [func("quick_checksum", *(name(column.name) for column in columns))] if columns else []
    constant = cte("constant", sql("select 'dayfold' as a, 1 as b"))
    probe = sql(
        "select :sum from :constant", sum=func("quick_checksum", internal("a"), internal("b")), constant=constant
    )
    [row] = engine.fetch(sql("select count(*), (:probe), :sums from :table", probe=probe, sums=sums, table=table))
    return [str(value) for value in row]


def is_same_checksum(first: Sequence[str], second: Sequence[str]) -> bool:
    """A quick checksum is compared as far as it goes. After a change of the engine's hash, only the counts are."""
    compared = min(len(first), len(second)) if first[1:2] == second[1:2] else 1
    return list(first[:compared]) == list(second[:compared])
