"""From each dump's columns to the changes between them, and to the time that each form of a column lasted.

A schema is compared as a flat list of paths, so a field deep in a record compares like any column. The result depends
only on the dumps, and a change's facts depend only on the dumps up to its day.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from dayfold.model.names import name_key
from dayfold.model.types import EXACT, INTEGER, NESTED, NUMBERS, Kind, Schema, Type, widen
from dayfold.schemas.changes import ChangeType, SchemaChange

Path = tuple[str, ...]


@dataclass(frozen=True)
class Field:
    path: Path
    type: Type
    nullable: bool = True
    inferred: Kind | None = None

    @property
    def members(self) -> Schema:
        """The fields of a record, or of the records that a list or map holds."""
        type_ = self.type
        while _is_collection(type_):
            type_ = type_.fields[-1].type
        return type_.fields

    @property
    def type_name(self) -> str:
        """This name is the same on every engine. It leaves out a record's fields, which have paths of their own."""
        return _shallow(self.type, sized=not self.inferred, exact=False)

    @property
    def exact_type_name(self) -> str:
        """This name also has what `type_name` leaves out, such as a length or a width."""
        return _shallow(self.type, sized=not self.inferred, exact=not self.inferred)


def flatten(schema: Schema) -> dict[Path, Field]:
    """Every column and nested field, parents first, by a path that ignores case and surrounding spaces."""
    return dict(_walk(schema, (), (), inferred=False))


def _walk(schema: Schema, above: Path, spelled: Path, *, inferred: bool) -> Iterator[tuple[Path, Field]]:
    taken = set()
    for column in schema:
        # PostgreSQL and JSON allow names that differ in case alone.
        key = name_key(column.name) if name_key(column.name) not in taken else f" {column.name}"
        taken.add(key)
        looks = column.inferred or (column.type.kind if inferred else None)
        field = Field((*spelled, column.name), column.type, column.nullable, looks)
        yield (*above, key), field
        yield from _walk(field.members, (*above, key), field.path, inferred=bool(looks))


def _is_collection(type_: Type) -> bool:
    is_json_array = type_.kind is Kind.JSON and [field.name for field in type_.fields] == ["element"]
    return is_json_array or type_.kind in (Kind.LIST, Kind.MAP)


def _shallow(type_: Type, *, sized: bool, exact: bool) -> str:
    if type_.kind in (Kind.LIST, Kind.MAP):
        return f"{type_.kind}<{', '.join(_shallow(field.type, sized=sized, exact=exact) for field in type_.fields)}>"
    if type_.kind is Kind.NULL:
        return "unknown"
    if type_.kind is Kind.STRUCT or not sized:
        return type_.kind.value
    if exact and type_.native:
        return type_.native.lower()
    if exact and type_.kind is Kind.INTEGER and type_.digits < INTEGER.digits:
        return f"integer({type_.digits})"
    return str(type_)


@dataclass(frozen=True)
class Period:
    table_name: str
    column_name: str | None
    field: Field
    valid_from: datetime
    valid_to: datetime | None = None


@dataclass(frozen=True)
class Transition:
    """A dump that both lost and gained fields, some of which may be the same under another name."""

    days: tuple[datetime, datetime]  # of the dump before, and its own
    before: Mapping[Path, Field]
    after: Mapping[Path, Field]
    removed: Mapping[Path, SchemaChange]
    added: Mapping[Path, SchemaChange]


@dataclass
class Timeline:
    table: str | None  # None where each top-level column stands for a table
    changes: list[SchemaChange] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    _ended: list[Period] = field(default_factory=list)
    _fields: dict[Path, Field] = field(default_factory=dict)
    _since: dict[Path, datetime] = field(default_factory=dict)

    @classmethod
    def of(cls, table: str | None, schemas: Mapping[datetime, Schema]) -> "Timeline":
        timeline, previous = cls(table), None
        # Dumps that are alike share one object, and comparing it again tells nothing until something has changed.
        absorbed: set[int] = set()
        for day, schema in sorted(schemas.items()):
            if id(schema) not in absorbed:
                known = len(timeline.changes)
                timeline._advance(previous, day, flatten(schema))
                absorbed = {id(schema), *(absorbed if len(timeline.changes) == known else ())}
            previous = day
        return timeline

    @property
    def periods(self) -> list[Period]:
        return [*self._ended, *(self._period(key) for key in self._fields)]

    def _advance(self, previous: datetime | None, day: datetime, found: Mapping[Path, Field]) -> None:
        before, after = self._fields, _carried_on(self._fields, found)
        differences = dict(self._differences(day, after)) if previous else {}
        for key in before:
            if key in differences or key not in after:
                self._ended.append(self._period(key, day))
        self._since = {key: day if key in differences else self._since.get(key, day) for key in after}
        self._fields = after
        self.changes += differences.values()
        removed = {key: change for key, change in differences.items() if key not in after}
        added = {key: change for key, change in differences.items() if key not in before}
        if previous and removed and added:
            self.transitions.append(Transition((previous, day), before, after, removed, added))

    def _differences(self, day: datetime, after: Mapping[Path, Field]) -> Iterator[tuple[Path, SchemaChange]]:
        """A record that comes or goes is one change, whatever it holds."""
        before = self._fields

        def has_parent(key: Path, fields: Mapping[Path, Field]) -> bool:
            return len(key) == 1 or (key[:-1] in fields and bool(fields[key[:-1]].members))

        for key, old in before.items():
            if key not in after and has_parent(key, after):
                lost = SchemaChange(day, ChangeType.REMOVED, *self._names(old), breaking=True)
                yield key, replace(lost, old_type=old.type_name, old_nullable=old.nullable)
        for key, new in after.items():
            if key not in before:
                if has_parent(key, before):
                    gained = SchemaChange(day, ChangeType.ADDED, *self._names(new))
                    yield key, replace(gained, new_type=new.type_name, new_nullable=new.nullable)
            elif change := self._modification(day, before[key], new):
                yield key, change

    def _modification(self, day: datetime, old: Field, new: Field) -> SchemaChange | None:
        retyped = _is_retyped(old, new)
        # Text says nothing of what may be NULL.
        nullable = new.nullable if old.inferred or new.inferred else old.nullable
        if not retyped and nullable == new.nullable:
            return None
        names = (old.type_name if retyped else new.type_name, new.type_name)
        if retyped and names[0] == names[1]:
            names = (old.exact_type_name, new.exact_type_name)
        breaking = (retyped and not _holds(new.type, old.type)) or (new.nullable and not nullable)
        return SchemaChange(day, ChangeType.MODIFIED, *self._names(new), *names, nullable, new.nullable, breaking)

    def _period(self, key: Path, until: datetime | None = None) -> Period:
        return Period(*self._names(self._fields[key]), self._fields[key], self._since[key], until)

    def _names(self, field: Field) -> tuple[str, str | None]:
        table, *path = field.path if self.table is None else (self.table, *field.path)
        return table, ".".join(path) or None


def _carried_on(known: Mapping[Path, Field], found: Mapping[Path, Field]) -> dict[Path, Field]:
    """A dump's fields, with what its values were too few to show taken from the dumps before."""
    fields, empty = {}, set()
    for key, new in found.items():
        fields[key] = new
        if old := known.get(key):
            if _is_unknown(new.type):
                fields[key] = replace(old, nullable=old.nullable if new.inferred else new.nullable)
            elif new.inferred and not _is_unknown(old.type) and not (old.members and new.members):
                fields[key] = replace(new, path=old.path, type=widen(old.type, new.type))
            else:
                fields[key] = replace(new, path=old.path)
            if fields[key].members and not new.members:
                empty.add(key)
    for key, old in known.items() if empty else ():
        if key[:-1] in empty:
            fields[key] = old
            empty.add(key)
    return fields


def _is_unknown(type_: Type) -> bool:
    """A column without values has no type in text, or in Parquet that was written from a data frame."""
    return type_.kind is Kind.NULL or (type_.kind is Kind.LIST and _is_unknown(type_.fields[0].type))


def _is_retyped(old: Field, new: Field) -> bool:
    if _is_unknown(old.type):
        return False
    if old.inferred or new.inferred:
        return _family(old.type.kind) not in (_family(new.type.kind), _family(new.inferred or new.type.kind))
    return old.exact_type_name != new.exact_type_name


def _family(kind: Kind) -> Kind:
    """The types that text does not tell apart."""
    return Kind.DECIMAL if kind in NUMBERS else Kind.JSON if kind in NESTED else kind


def _holds(new: Type, old: Type) -> bool:
    """Whether every old value is a new one of the same sort, so that queries go on working."""
    if new.kind is Kind.FLOAT and old.kind in NUMBERS:
        return old.fits_float
    if {new.kind, old.kind} <= set(EXACT):
        return new.digits >= old.digits and new.scale >= old.scale
    if new.kind is old.kind and new.kind in (Kind.LIST, Kind.MAP):
        return all(_holds(a.type, b.type) for a, b in zip(new.fields, old.fields, strict=True))
    return new.kind is old.kind and new.kind is not Kind.OTHER
