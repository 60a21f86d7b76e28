"""Loading a feed's days. Days are committed together where they can be, and alone where one of them is bad."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime

from dayfold.engines import Access, Engine, Transactional
from dayfold.feeds.listing import incomplete_by_notes, list_feed, missing_days, whole_days
from dayfold.feeds.spec import FeedSpec
from dayfold.feeds.table import KIND, Counts, FromLocal, FromStore, Incoming, RawTable, StagedRows, UnfitError, dates
from dayfold.ledger import Change, Entry, Ledger, Record, Status
from dayfold.model.days import DaySelection, label
from dayfold.model.errors import DayfoldError, EngineError, Message, NotYetError, Option, Spelling, message_of, some_of
from dayfold.model.events import Progress
from dayfold.model.names import LOAD_COLUMNS, did_you_mean, name_key
from dayfold.model.types import Kind, Schema
from dayfold.planning import plan_dumps
from dayfold.readers.rows import Rows
from dayfold.schemas import DriftError, DriftWatch, SchemaChange
from dayfold.sources import CHUNK, Dump
from dayfold.sources.files import FileSource
from dayfold.sources.remote_files import MOST_FILES

_MOST_LISTED = 10
CHUNK_BYTES = 2**30  # the size of the files that may be open at once


@dataclass(frozen=True)
class FeedResult:
    feed: str
    table: str
    loaded: dict[datetime, int] = field(default_factory=dict)  # with each day's rows, which a dry run may not know
    unchanged: list[datetime] = field(default_factory=list)
    failed: dict[datetime, str] = field(default_factory=dict)  # with the reason; an earlier load of the day stands
    missing: list[str] = field(default_factory=list)  # what was asked for and is not there yet
    incomplete: list[datetime] = field(default_factory=list)  # loaded, and since then short of some files
    schema_changes: list[SchemaChange] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # what stopped the feed as a whole

    @property
    def failures(self) -> list[str]:
        return [*(f"{label(day)}: {reason}" for day, reason in sorted(self.failed.items())), *self.errors]

    @property
    def problems(self) -> list[str]:
        days = [f"{self.feed}, {label(day)}: {reason}" for day, reason in sorted(self.failed.items())]
        if len(days) > _MOST_LISTED:
            days[_MOST_LISTED:] = [f"{self.feed}: and {len(days) - _MOST_LISTED:,} more days."]
        return days + [f"{self.feed}: {why}" for why in (*self.errors, *self.missing)]


@dataclass(frozen=True)
class LoadResult:
    feeds: list[FeedResult]
    sql: list[str] = field(default_factory=list)  # of a dry run

    def feed(self, name: str) -> FeedResult:
        return {feed.feed: feed for feed in self.feeds}[name]

    def checked(self) -> "LoadResult":
        problems = "\n".join(problem for feed in self.feeds for problem in feed.problems)
        if any(feed.failed or feed.errors for feed in self.feeds):
            raise LoadError(f"{problems}\nWhat failed is unchanged in its table. The other days went ahead.", self)
        if problems:
            raise LoadWaitingError(f"{problems}\nRun this again when the files are there.", self)
        return self


class LoadError(DayfoldError):
    """Some days or feeds were not loaded. `result` has those that were, too."""

    def __init__(self, message: str, result: LoadResult) -> None:
        super().__init__(message)
        self.result = result


class LoadWaitingError(NotYetError, LoadError):
    """Nothing failed, but a day that was asked for has no files yet."""


def load(engine: Engine, spec: FeedSpec, days: DaySelection) -> FeedResult:
    """Load the selected days that are new or changed. A bad or missing day is in the result, and raises nothing."""
    ledger, name, days = Ledger(engine), engine.resolve(spec.table), whole_days(days)
    with ledger.writing(ledger.node_of(name)) as record:
        found = list_feed(spec)
        loader = _Loader(spec, days, ledger, record, RawTable.open(engine, name, record), found.ready)
        if not loader.table.schema:
            loader.note([Entry(day, Status.DROPPED, reason="the table was gone") for day in record.standing])
        missing = list(missing_days(spec, found, loader.record.standing, days))
        known = loader.record.with_entries(incomplete_by_notes(loader.record.days).values())
        plan = plan_dumps(found.ready, known, days, fingerprint=spec.fingerprint, retry_held=True)
        loader.note(plan.entries)
        loader.load(plan.todo)
        # Days that were read as numbers or dates get their own spelling back when a column turns to text.
        asked = {*plan.unchanged, *loader.result.loaded}
        while outdated := [dump for dump in found.ready if dump.moment in asked and loader.is_outdated(dump)]:
            loader.load(outdated)
    unchanged = [day for day in plan.unchanged if day not in loader.result.loaded]
    return replace(loader.result, unchanged=unchanged, missing=missing, incomplete=list(plan.incomplete))


class _DayError(Exception):
    """Some of the days that were tried together cannot be written. Nothing was."""


@dataclass
class _Loader:
    spec: FeedSpec
    selection: DaySelection
    ledger: Ledger
    record: Record
    table: RawTable
    dumps: Sequence[Dump]  # all that are there
    result: FeedResult = field(init=False)
    _failures: list[Entry] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.engine = self.table.engine
        self.is_dry = self.engine.session.access is Access.DRY_RUN
        self.source = FileSource(self.spec.source, self.engine)
        self.result = FeedResult(self.spec.name, str(self.table.name))

    def note(self, entries: Sequence[Entry]) -> None:
        """Commit entries that change no rows."""
        if entries:
            self.record = self.ledger.commit(self.record, Change(KIND, self.record.settings, entries))

    def is_outdated(self, dump: Dump) -> bool:
        entry = self.record.standing.get(dump.moment)
        return bool(entry and not entry.fingerprint and dump.moment not in self.result.failed)

    def load(self, dumps: Sequence[Dump]) -> None:
        done = 0
        for chunk in _chunks(dumps):
            self.engine.session.listener(Progress(self.spec.name, "loading days", done, len(dumps)))
            if rest := self._load_from_store(chunk):
                with self.source.opened(rest, self.spec.reading) as read:
                    self._load_locally(read, rest, may_guess=True)
            self.note(self._failures)
            self._failures, done = [], done + len(chunk)
        self.engine.session.listener(Progress(self.spec.name, "loading days", done, done))

    def _load_from_store(self, dumps: Sequence[Dump]) -> Sequence[Dump]:
        """Return the days that the engine could not read by itself."""
        files = {}
        for dump in dumps:
            if not (read := self.source.read_directly(dump, self.spec.reading)):
                break
            files[dump.moment] = read
        try:
            if files:
                self._write(FromStore(files), dumps[: len(files)])
        except _DayError:
            return dumps
        return dumps[len(files) :]

    def _load_locally(
        self, read: Callable[[Collection[datetime], bool], Rows], dumps: Sequence[Dump], *, may_guess: bool
    ) -> None:
        try:
            rows = read({dump.moment for dump in dumps}, may_guess)
        except EngineError as error:
            if len(dumps) == 1 and not may_guess:
                self._fail(dumps[0], f"{dumps[0].place}: " + error.message, Status.FAILED)
            else:
                for dump in dumps:
                    self._load_locally(read, [dump], may_guess=len(dumps) > 1)
            return
        with closing(rows):
            errors = self._write_each(FromLocal(rows), [dump for dump in dumps if dump.moment in rows.schemas])
        for dump in (dump for dump in dumps if dump.moment in rows.problems or dump.moment in errors):
            cause = errors[dump.moment].__cause__ if dump.moment in errors else None
            if dump.moment in rows.guessed and not isinstance(cause, DriftError):
                self._load_locally(read, [dump], may_guess=False)
            elif isinstance(cause, EngineError):
                self._fail(dump, f"{dump.place}: " + cause.message, Status.FAILED)
            else:
                self._fail(dump, message_of(cause or rows.problems[dump.moment]), Status.HELD)

    def _write_each(self, incoming: Incoming, dumps: Sequence[Dump]) -> dict[datetime, _DayError]:
        """Halve the days until those that cannot be written stand alone."""
        try:
            if dumps:
                self._write(incoming, dumps)
        except _DayError as error:
            if len(dumps) == 1:
                return {dumps[0].moment: error}
            half = len(dumps) // 2
            return self._write_each(incoming, dumps[:half]) | self._write_each(incoming, dumps[half:])
        return {}

    def _write(self, incoming: Incoming, dumps: Sequence[Dump]) -> None:
        engine, days = self.engine, [dump.moment for dump in dumps]
        schemas = {day: schema for day, schema in incoming.schemas.items() if day in days}
        if not self.record.kind:
            # The table is known to be this feed's before it is made.
            self.record = self.ledger.commit(self.record, Change(KIND, self.record.settings))
        is_committing = False
        try:
            self._check_names(schemas.values(), dumps[0])
            self._check_shared_columns(schemas, dumps)
            table = self.table.widened(self.spec, schemas, self.record.standing)
            self.table.check_floats(table, dates(days))
            entries = [*self._outdated(table, days), *(self._entry(dump, schemas[dump.moment]) for dump in dumps)]
            watch = DriftWatch.over(engine, str(table.name), self.source, self.dumps, self.spec.reading)
            review = watch.with_policy(self.spec.on_drift, self.selection.accept).review(engine, self.record, entries)
            change = self._change(table, incoming.stage(table, days), dumps, entries)
            change, is_committing = replace(change, log=review.log_update()), True
            record = self.ledger.commit(self.record, change)
        except (EngineError, UnfitError, DriftError) as error:
            # Without a transaction, a commit that broke off is left for the next run to finish.
            if is_committing and not isinstance(engine, Transactional):
                raise
            raise _DayError from error
        self.record, self.table = record, replace(table, is_scripted=self.is_dry)
        self.result.loaded.update({day: record.standing[day].rows for day in days})
        self.result.schema_changes.extend(
            change for change in review.changes if change.day in days and change not in self.result.schema_changes
        )

    def _change(
        self, table: RawTable, rows: StagedRows | Callable[[], Counts], dumps: Sequence[Dump], entries: Sequence[Entry]
    ) -> Change:
        days = dates([dump.moment for dump in dumps])

        def confirmed(counts: Counts) -> list[Entry]:
            self._check_read(dumps, counts)
            return [replace(entry, rows=counts.get(entry.day, entry.rows)) for entry in entries]

        if isinstance(rows, StagedRows):
            counted = confirmed(rows.counts)
            return Change(KIND, table.settings, counted, [*self.table.migrate(table, days), rows.publication])

        def work() -> list[Entry]:
            for rewrite in self.table.migrate(table, days):
                self.engine.publish(rewrite)
            return confirmed(rows())

        return Change(KIND, table.settings, entries, work=work)

    def _check_read(self, dumps: Sequence[Dump], counts: Counts) -> None:
        for problem in self.source.changed(dumps).values():
            raise UnfitError(problem)
        for dump in () if self.is_dry else dumps:
            before = self.record.standing.get(dump.moment)
            if before and before.rows and not counts[dump.moment] and not self.selection.accepts(dump.moment):
                problem = f"{dump.place}: it has no rows, and would replace {before.rows:,}."
                raise UnfitError(f"{problem} If that is right, add ", Option("accept", label(dump.moment)), ".")

    def _check_names(self, schemas: Collection[Schema], dump: Dump) -> None:
        reading = self.spec.reading
        names = {name_key(reading.renamed(column.name)) for schema in set(schemas) for column in schema}
        for taken in names & set(LOAD_COLUMNS):
            raise UnfitError(f"{dump.place}: {taken} is a column that dayfold adds. Give the files' own a `rename`.")
        # A column may come later, but a name that is nearly another's is more likely a slip.
        known = names | {name_key(column.name) for column in self.table.schema}
        absent = [("types", column, names - reading.types.keys()) for column in reading.types.keys() - known]
        unused = {old for old, new in reading.renames.items() if name_key(new) not in names}
        if unused:
            unused -= {name_key(c.name) for had in {e.columns for e in self.record.standing.values()} for c in had}
        absent += [("rename", column, names - set(map(name_key, reading.renames.values()))) for column in unused]
        for option, column, others in () if reading.picks else absent:
            if hint := did_you_mean(column, others - reading.renames.keys()):
                raise UnfitError(f"{dump.place}: `{option}` names {column}, and there is no such column.{hint}")

    def _check_shared_columns(self, schemas: Mapping[datetime, Schema], dumps: Sequence[Dump]) -> None:
        """An error page, or a file that lost its header, would otherwise pass for a day of new columns."""
        known = {name_key(column.name) for column in self.table.schema} - set(LOAD_COLUMNS)
        for dump in dumps:
            columns = [column.name for column in self.spec.reading.applied(schemas[dump.moment])]
            names = set(map(name_key, columns))
            if known and names and not known & names and not self.selection.accepts(dump.moment):
                problem = f"{dump.place}: it has none of the table's columns, only {some_of(columns)}. "
                remedy = "Correct the file, add a `rename` or, if that is right, add "
                raise UnfitError(problem, remedy, Option("accept", label(dump.moment)), ".")
            known |= names

    def _entry(self, dump: Dump, columns: Schema) -> Entry:
        detail = {"parts": dump.stamps, "spec": self.spec.digest}
        return Entry(
            dump.moment, Status.DONE, self.spec.fingerprint(dump), 0, dump.size, columns=columns, detail=detail
        )

    def _outdated(self, table: RawTable, days: Collection[datetime]) -> Iterator[Entry]:
        """The entries, without their fingerprints, of the days that lose their own spelling as the table changes."""
        texts = self.table.turned_to_text(table)
        for dump in (dump for dump in self.dumps if texts and dump.moment not in days):
            entry = self.record.standing.get(dump.moment)
            if entry and entry.fingerprint == self.spec.fingerprint(dump):
                columns = self.spec.reading.applied(entry.columns)
                if any(name_key(c.name) in texts and c.inferred not in (None, Kind.NULL) for c in columns):
                    yield replace(entry, fingerprint="")

    def _fail(self, dump: Dump, reason: Message, status: Status) -> None:
        self.result.failed[dump.moment] = reason.spelled(Spelling.YAML)
        entry = Entry(dump.moment, status, self.spec.fingerprint(dump), size=dump.size, reason=reason)
        # A bad day is tried in every run, but the ledger needs to say so only once.
        last = self.record.days.failed.get(dump.moment) or self.record.days.excluded.get(dump.moment)
        is_known = last and (last.status, last.fingerprint, last.reason) == (Status.HELD, entry.fingerprint, reason)
        if not is_known:
            self._failures.append(entry)


def _chunks(dumps: Sequence[Dump]) -> Iterator[Sequence[Dump]]:
    start = size = files = 0
    for end, dump in enumerate(dumps):
        size, files = size + dump.size, files + len(dump.parts)
        if end > start and (end - start == CHUNK or size > CHUNK_BYTES or files > MOST_FILES):
            yield dumps[start:end]
            start, size, files = end, dump.size, len(dump.parts)
    if dumps:
        yield dumps[start:]
