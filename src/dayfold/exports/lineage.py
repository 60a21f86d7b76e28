"""OpenLineage run events, as plain JSON values."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from importlib.metadata import version
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5
from zoneinfo import ZoneInfo

from dayfold.exports.dbt_models import Models
from dayfold.exports.places import Home, dotted, folder_of
from dayfold.model.days import unbroken
from dayfold.model.faults import outward
from dayfold.model.nodes import Attempt, Input
from dayfold.runs.graph import Graph, GraphNode

Json = dict[str, Any]
Runs = Sequence[tuple[date, date]]  # the first and last of each unbroken run of days

_SPEC = "https://openlineage.io/spec"
_FACET_VERSIONS = {
    "DataQualityAssertionsDatasetFacet": "1-2-0",
    "DocumentationJobFacet": "1-1-0",
    "ErrorMessageRunFacet": "1-0-1",
    "InputSubsetInputDatasetFacet": "1-0-0",
    "JobTypeJobFacet": "2-0-4",
    "NominalTimeRunFacet": "1-0-1",
    "OutputStatisticsOutputDatasetFacet": "1-0-2",
    "OutputSubsetOutputDatasetFacet": "1-0-0",
    "OwnershipJobFacet": "1-0-1",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
}
_MOST_PARTITIONS = 62  # more days are given as ranges, or a step that reads all days would grow with their square


@dataclass(frozen=True)
class Lineage:
    graph: Graph
    home: Home
    models: Models

    def started(self, node: str, run: UUID, at: datetime) -> Json:
        return self._event("START", self._nodes[node], run, at, ())

    def aborted(self, node: str, run: UUID, at: datetime) -> Json:
        return self._event("ABORT", self._nodes[node], run, at, ())

    def ended(self, node: str, run: UUID, at: datetime, attempts: Sequence[Attempt], error: str = "") -> Json:
        event = self._event("FAIL" if error else "COMPLETE", self._nodes[node], run, at, attempts)
        if error:
            message = self._facet("ErrorMessageRunFacet", message=error, programmingLanguage="python")
            event["run"]["facets"]["errorMessage"] = message
        return event

    def replayed(self, attempts: Iterable[Attempt]) -> Iterator[Json]:
        """A run for each attempt, whose id is the same each time, so that sending it twice does no harm."""
        tried = (attempt for attempt in attempts if attempt.status in ("done", "failed", "held"))
        for attempt in sorted(tried, key=lambda attempt: attempt.recorded_at or attempt.day):
            end = (attempt.recorded_at or attempt.day).replace(tzinfo=UTC)
            run = uuid5(NAMESPACE_URL, f"{self._job_name(attempt.node)} {attempt.day} {attempt.status} {end}")
            error = "" if attempt.status == "done" else outward(attempt.reason) or attempt.status
            yield self.started(attempt.node, run, end - timedelta(seconds=attempt.seconds))
            yield self.ended(attempt.node, run, end, [attempt], error)

    @cached_property
    def _nodes(self) -> dict[str, GraphNode]:
        return {node.name: node for node in self.graph.nodes}

    @cached_property
    def _producer(self) -> str:
        return f"urn:dayfold:{version('dayfold')}"

    def _event(self, kind: str, node: GraphNode, run: UUID, at: datetime, attempts: Sequence[Attempt]) -> Json:
        return {
            "eventType": kind,
            "eventTime": at.isoformat(),
            "producer": self._producer,
            "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "run": {"runId": str(run), "facets": {"nominalTime": self._nominal_time(attempts)} if attempts else {}},
            "job": self._job(node, attempts),
            "inputs": self._inputs(node, attempts),
            "outputs": self._outputs(node, attempts),
        }

    def _nominal_time(self, attempts: Sequence[Attempt]) -> Json:
        days, zone = [attempt.day.date() for attempt in attempts], ZoneInfo(self.graph.timezone)
        start, end = (datetime.combine(day, time.min, zone) for day in (min(days), max(days) + timedelta(1)))
        return self._facet("NominalTimeRunFacet", nominalStartTime=start.isoformat(), nominalEndTime=end.isoformat())

    def _job_name(self, node: str) -> str:
        return f"{self.graph.project}.{self.graph.target}.{node}"

    def _job(self, node: GraphNode, attempts: Sequence[Attempt]) -> Json:
        kind = {"processingType": "BATCH", "integration": "DAYFOLD", "jobType": node.kind.upper()}
        facets = {"jobType": self._facet("JobTypeJobFacet", **kind)}
        if node.description:
            facets["documentation"] = self._facet("DocumentationJobFacet", description=node.description)
        if node.owner:
            facets["ownership"] = self._facet("OwnershipJobFacet", owners=[{"name": node.owner}])
        if attempts and attempts[-1].sql:
            facets["sql"] = self._facet("SQLJobFacet", query=attempts[-1].sql)
        namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "dayfold"
        return {"namespace": namespace, "name": self._job_name(node.name), "facets": facets}

    def _inputs(self, node: GraphNode, attempts: Sequence[Attempt]) -> list[Json]:
        read: dict[tuple[str, str], list[tuple[date, date]]] = defaultdict(list)
        if node.files:
            read[folder_of(node.files)] = unbroken(sorted({attempt.day.date() for attempt in attempts}))
        for source in [source for attempt in attempts for source in attempt.inputs] or node.inputs:
            upstream = self._nodes.get(source.node or "")
            if not upstream or upstream.has_table:
                table = self.home.full(upstream.table) if upstream else self.home.read(_unmasked(source))
                read[self.home.namespace, dotted(table)] += source.days
        models = self.models(node.name)
        for source in (source for model in models for source in model.inputs):
            read.setdefault((self.home.namespace, dotted(self.home.read(source))), [])
        for model in models:
            read.pop((self.home.namespace, dotted(self.home.full(model.table))), None)
        return [
            {"namespace": namespace, "name": name, "facets": {}, "inputFacets": self._subset("Input", runs)}
            for (namespace, name), runs in read.items()
        ]

    def _outputs(self, node: GraphNode, attempts: Sequence[Attempt]) -> list[Json]:
        if node.has_table:
            return [self._output(node, attempts)]
        names = (dotted(self.home.full(model.table)) for model in self.models(node.name))
        return [{"namespace": self.home.namespace, "name": name, "facets": {}, "outputFacets": {}} for name in names]

    def _output(self, node: GraphNode, attempts: Sequence[Attempt]) -> Json:
        """A history's entries count and describe its dumps, not its own rows."""
        facets, written, done = {}, {}, [attempt for attempt in attempts if attempt.status == "done"]
        if results := [result for attempt in attempts for result in attempt.checks]:
            failed = {result["name"] for result in results if result["result"] != "passed"}
            names = dict.fromkeys(result["name"] for result in results)
            assertions = [{"assertion": name, "success": name not in failed} for name in names]
            facets["dataQualityAssertions"] = self._facet("DataQualityAssertionsDatasetFacet", assertions=assertions)
        if done and node.kind != "history":
            if columns := {name: type_ for attempt in done for name, type_ in attempt.columns.items()}:
                fields = [{"name": name, "type": type_} for name, type_ in columns.items()]
                facets["schema"] = self._facet("SchemaDatasetFacet", fields=fields)
            rows = sum(attempt.rows for attempt in done)
            written["outputStatistics"] = self._facet("OutputStatisticsOutputDatasetFacet", rowCount=rows)
            if node.per_day:
                written |= self._subset("Output", unbroken(sorted({attempt.day.date() for attempt in done})))
        name = dotted(self.home.full(node.table))
        return {"namespace": self.home.namespace, "name": name, "facets": facets, "outputFacets": written}

    def _subset(self, side: str, runs: Runs) -> Json:
        condition = {f"{side.lower()}Condition": _condition(_merged(runs))} if runs else {}
        return {"subset": self._facet(f"{side}Subset{side}DatasetFacet", **condition)} if condition else {}

    def _facet(self, kind: str, **facts: object) -> Json:
        file = "BaseSubsetDatasetFacet" if "Subset" in kind else kind
        schema = f"{_SPEC}/facets/{_FACET_VERSIONS[kind]}/{file}.json#/$defs/{kind}"
        return {"_producer": self._producer, "_schemaURL": schema, **facts}


def _unmasked(source: Input) -> Input:
    """The ledger has ${VAR} for whatever came from the environment, also in the name of a table."""
    return replace(source, table=os.path.expandvars(source.table))


def _merged(runs: Runs) -> Runs:
    merged: list[tuple[date, date]] = []
    for first, last in sorted(runs):
        if merged and (first - merged[-1][1]).days <= 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def _condition(runs: Runs) -> Json:
    if sum((last - first).days + 1 for first, last in runs) <= _MOST_PARTITIONS:
        days = [str(first + timedelta(n)) for first, last in runs for n in range((last - first).days + 1)]
        return {"type": "partition", "partitions": [{"identifier": day, "dimensions": {"day": day}} for day in days]}
    if half := len(runs) // 2:
        return {"type": "binary", "operator": "OR", "left": _condition(runs[:half]), "right": _condition(runs[half:])}
    left, right = map(_compared, ("GREATER_EQUAL_THAN", "LESS_EQUAL_THAN"), runs[0])
    return {"type": "binary", "operator": "AND", "left": left, "right": right}


def _compared(comparison: str, day: date) -> Json:
    left, right = {"type": "field", "field": "day"}, {"type": "literal", "value": str(day)}
    return {"type": "compare", "comparison": comparison, "left": left, "right": right}
