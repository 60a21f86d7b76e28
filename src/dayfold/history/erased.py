"""The keys that were erased from a history. They are known by salted digests, and stay out of every later fold."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any

from dayfold.history.table import Layout
from dayfold.ledger import Record
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName
from dayfold.model.types import TEXT, Column, position
from dayfold.sql import Sql, convert, func, internal, literal, sql

DIGESTS = (Column("digest", TEXT),)


@dataclass(frozen=True)
class ErasedKeys:
    table: TableName  # of their digests
    salt: str
    key: Sequence[str]  # the columns that were the key

    def to_json(self) -> dict[str, Any]:
        return {"table": astuple(self.table), "salt": self.salt, "key": self.key}

    @classmethod
    def of(cls, record: Record) -> "ErasedKeys | None":
        stored = record.settings.get("erased")
        return cls(TableName(*stored["table"]), stored["salt"], stored["key"]) if stored else None

    def digest(self, parts: Sequence[str]) -> str:
        return _md5(self.salt + "".join(map(_md5, parts)))

    def has(self, rows: Layout) -> Sql:
        """Whether a row's key is one of these. The digest is that of its text, which stays when its type widens."""
        places = [position(rows.schema, part) for part in self.key]
        if None in places:
            raise DayfoldError(f"Erased keys are known by {', '.join(self.key)}, which must stay. Nothing was written.")
        texts = (convert(internal(f"c{n}"), rows.schema[n or 0].type, TEXT) for n in places)
        digests = (func("md5", sql("coalesce(:text, '')", text=text)) for text in texts)
        salted = reduce(lambda left, right: sql(":left || :right", left=left, right=right), digests, literal(self.salt))
        return sql(":digest in (select digest from :table)", digest=func("md5", salted), table=self.table)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
