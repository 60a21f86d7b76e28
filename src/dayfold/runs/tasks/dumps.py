"""What the nodes that take in a source's dumps have in common."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, time

from dayfold.engines import Engine
from dayfold.ledger import Change, Entry, Ledger, Status, Summary
from dayfold.ledger.summary import Setback
from dayfold.model.flags import as_options
from dayfold.model.names import DAY
from dayfold.model.outcomes import Input, State
from dayfold.runs.calendar import Wanted, is_daily
from dayfold.runs.planner import Stock
from dayfold.runs.scene import Scene
from dayfold.runs.task import Survey, Task, Work
from dayfold.sources import Dump, ReadOptions, SourceSpec, open_source

Arrived = Mapping[date, Sequence[str]]  # the fingerprints of each day's dumps, oldest day first

_GAP = "No dump has arrived, though later ones have."
_BEHIND = "Nothing was taken from it. This fails until the day is corrected or a later one arrives."
_UNSETTLED = (State.FAILED, State.STALE, State.MISSING)


class DumpTask(Task):
    forgives_gaps = True  # readers do not wait for a day once a later one is there

    @property
    @abstractmethod
    def source(self) -> SourceSpec: ...

    @abstractmethod
    def take(self, engine: Engine, wanted: Wanted, days: Sequence[date]) -> None:
        """Take in what is new or changed in the wanted spans. `days` are those that the survey found so."""

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions()

    def is_as_recorded(self, summary: Summary) -> bool:
        """Whether its options are those that it was last built with."""
        return True

    def worded(self, message: str) -> str:
        return as_options(message)

    def inputs(self) -> list[Input]:
        kind, _, table = self.source.address.partition(":")
        if kind.lower() != "table":
            return []
        layout = "sharded" if table.endswith("*") else "partitioned" if self.source.day_column else None
        return [Input(table, self._upstream, "source", layout)]

    def arrived(self, scene: Scene) -> Arrived:
        if self._is_live:
            return {}
        if self._upstream and self.source.day_column == DAY and self.tasks[self._upstream].is_per_day:
            return {day: [version] for day, version in self.stock_of(scene, self._upstream).versions.items()}
        if self.source.kind == "table":

            def observe(engine: Engine) -> Stock:
                dumps = by_day((d, d.fingerprint) for d in open_source(self.source, engine, self.reading).dumps())
                return Stock({day: " ".join(fingerprints) for day, fingerprints in dumps.items()})

            seen = scene.observed(f"{self.node.name} {self.source.address} {self.source.day_column}", observe)
            return {day: joined.split() for day, joined in seen.versions.items()}
        if self.node.name not in scene.listed:
            scene.listed[self.node.name] = self.listed()
        return scene.listed[self.node.name]

    def listed(self) -> Arrived:
        from dayfold.sources.listing import Listing

        return by_day((dump, dump.fingerprint) for dump in Listing.of(self.source.address).dumps())

    def state(self, day: date, fingerprints: Sequence[str], summary: Summary) -> State:
        """Of a day that has arrived."""
        built, setback = summary.fingerprints.get(day, ""), summary.setbacks.get(day)
        token, refused = "".join(fingerprints), setback.fingerprint if setback else ""
        if built == token and not setback:
            return State.DONE
        if setback and setback.status == Status.FAILED:
            if refused == token:
                return State.FAILED
        elif summary.checked.get(day) == token:
            return State.DONE if built and not setback else State.HELD
        elif setback and any(f in refused for f in fingerprints) and all(f in built + refused for f in fingerprints):
            return State.HELD
        if all(fingerprint in built for fingerprint in fingerprints):
            return State.DONE
        return State.STALE if built else State.MISSING

    def survey(self, scene: Scene, wanted: Wanted) -> Survey:
        summary, arrived, due = self.summary(scene), self.arrived(scene), scene.calendar.due
        known = sorted({*arrived, *summary.fingerprints})
        days = wanted.days(known[0] if known else due, max([due, *known[-1:]]))
        awaits = wanted.awaits(days, known, arrived)
        blocked = self.stock_of(scene, self._upstream).failed if self._upstream else ()
        states: dict[date, State] = {}
        for day in days:
            if day in arrived:
                states[day] = self.state(day, arrived[day], summary)
            elif day in summary.fingerprints:
                states[day] = State.DONE
            elif day in blocked or (awaits and not self._is_live):
                states[day] = State.BLOCKED if day in blocked else State.WAITING
        reasons = {day: _reason(setback) for day, setback in summary.setbacks.items() if day in arrived}
        newest = max(arrived, default=date.min)
        if states.get(newest) is State.HELD and newest in reasons and summary.setbacks[newest].status == Status.HELD:
            states[newest] = State.FAILED
        elif states.get(newest) is State.HELD and newest not in reasons and self._upstream:
            states[newest], reasons[newest] = State.FAILED, f"{self._upstream} has no rows for it. {_BEHIND}"
        reasons = {day: reason for day, reason in reasons.items() if states.get(day) in (State.FAILED, State.HELD)}
        last = known[-1] if known else date.min
        gaps = {day: _GAP for day, state in states.items() if state is State.WAITING and day < last}
        redoes = wanted.force or wanted.rebuild
        todo = [day for day, state in states.items() if (redoes or state in _UNSETTLED) and day in arrived]
        insists = self._is_live or bool(known and (wanted.accept or not self.is_as_recorded(summary)))
        tokens = {day: "".join(arrived[day]) for day in todo}
        return Survey(states, tokens, reasons | gaps, self._explained, gaps, insists, summary.checked)

    def build(self, survey: Survey, work: Work) -> None:
        with work.connect() as engine:
            self.take(engine, work.wanted, list(survey.todo))
            # Other days may have been read again, as when the source gains a column, and so have lost their notes.
            settled = {day: token for day, token in survey.checked.items() if survey.states.get(day) is State.DONE}
            self.note_checked(engine, {**settled, **survey.todo})

    def stock(self, versions: Mapping[date, str], failed: Collection[date]) -> Stock:
        days = list(versions)
        if self._is_live or not is_daily(days):
            return Stock(versions, failed, True, date.max)
        return Stock(versions, failed, True, days[-1] if days and self.forgives_gaps else date.min)

    def note_checked(self, engine: Engine, tokens: Mapping[date, str], *, all_of_them: bool = False) -> None:
        """Where the node's own entries do not show that an input was dealt with, it would stay stale for ever."""
        ledger = Ledger(engine)
        node = ledger.node_of(self.node.table)
        summary = ledger.summaries([node])[node]
        entries = [
            Entry(datetime.combine(day, time.min), Status.CHECKED, token, seconds=0)
            for day, token in tokens.items()
            if all_of_them or self.is_unrecorded(day, token, summary)
        ]
        if entries:
            with ledger.writing(node) as record:
                ledger.commit(record, Change(record.kind, record.settings, entries))

    def is_unrecorded(self, day: date, token: str, summary: Summary) -> bool:
        setback = summary.setbacks.get(day)
        is_held = setback and setback.status != Status.FAILED and setback.fingerprint == token
        return not is_held and summary.checked.get(day) != token and self.state(day, [token], summary) is not State.DONE

    @property
    def _upstream(self) -> str | None:
        """The node whose table is the source."""
        sources = (n for n in self.node.depends_on if self.source.address == f"table:{self.tasks[n].node.table}")
        return next(sources, None)

    @property
    def _is_live(self) -> bool:
        source = self.source
        is_plain_table = source.kind == "table" and not (source.address.endswith("*") or source.day_column)
        return is_plain_table or source.kind == "query"

    def _explained(self, days: Sequence[date], state: State) -> str:
        return {
            State.WAITING: f"{self._upstream} lacks it." if self._upstream else "No dump has arrived.",
            State.BLOCKED: f"{self._upstream} failed.",
            State.STALE: "Its dump has changed.",
            State.HELD: "Its dump is empty or has lost files, so nothing was taken from it.",
        }.get(state, "")


def by_day(dumps: Iterable[tuple[Dump, str]]) -> Arrived:
    found: dict[date, list[str]] = {}
    for dump, fingerprint in dumps:
        found.setdefault(dump.moment.date(), []).append(fingerprint)
    return found


def _reason(setback: Setback) -> str:
    return "It was retracted." if setback.status == Status.RETRACTED else as_options(setback.reason)
