"""A schema as a flat list of paths, so that a field deep in a record compares like any column."""

from collections.abc import Iterator
from dataclasses import dataclass

from dayfold.model.names import name_key
from dayfold.model.types import INTEGER, Kind, Schema, Type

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
        """The same on every engine, and without a record's fields, which have paths of their own."""
        return _shallow(self.type, sized=not self.inferred, exact=False)

    @property
    def exact_type_name(self) -> str:
        """With what `type_name` leaves out, such as a length or a width."""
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
