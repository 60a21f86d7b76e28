"""A table or query as it is now: one dump."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property

from dayfold.engines import Engine
from dayfold.model.days import Span, utc_now
from dayfold.model.names import TableName
from dayfold.model.types import Schema
from dayfold.sources.base import Dump, Part
from dayfold.sources.tables.batch import Scan
from dayfold.sources.tables.source import TableSource, flag_value
from dayfold.sql import Sql, verbatim


class Live(TableSource):
    def __init__(self, engine: Engine, what: TableName | str) -> None:
        super().__init__(engine)
        self._what = what
        self.moment = utc_now()
        self.name = what.name if isinstance(what, TableName) else "query"
        self.address = f"table:{what}" if isinstance(what, TableName) else f"query:{what}"
        self._place = str(what) if isinstance(what, TableName) else "the query"

    @cached_property
    def _schema(self) -> Schema | None:
        relation = self._relation
        return self._engine.describe(relation) if isinstance(relation, TableName) else self._engine.columns_of(relation)

    @property
    def _relation(self) -> Sql | TableName:
        # The line break ends any comment that closes the query.
        return self._what if isinstance(self._what, TableName) else verbatim(self._what + "\n")

    def dumps(self, within: Span = Span()) -> list[Dump]:
        if self._schema is None or self.moment not in within:
            return []
        return [Dump(self.moment, (Part(self.name, self.moment.isoformat()),), self._place)]

    def scans(self, flags: Mapping[datetime, int]) -> list[Scan]:
        return [Scan(self._place, [at], self._relation, self._schema or (), flag_value(flags[at])) for at in flags]

    def includes(self, table: TableName) -> bool:
        if isinstance(self._what, TableName):
            return str(table).lower() == str(self._what).lower()
        # The query is not parsed, so any mention of the name counts.
        return bool(re.search(rf"(?<!\w){re.escape(table.name)}(?!\w)", self._what, re.IGNORECASE))
