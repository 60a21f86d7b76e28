"""The emulator keeps every version of every table and every result on disk, and slows down as they pile up."""

from collections import deque

from local_bigquery.engine import database
from local_bigquery.jobs import query

_RESULTS_KEPT = 20


def _attach(connection, project):
    connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {database.quote(project)}")
    database._attached.add(project)


def install():
    execute, jobs = query.execute, deque()

    def forgetful(cursor, project, job, *others, **options):
        jobs.append(job or "")
        if len(jobs) > _RESULTS_KEPT and (oldest := jobs.popleft()):
            database.execute(f"DROP TABLE IF EXISTS {database.quote('emulator', '_results', oldest)}")
        return execute(cursor, project, job, *others, **options)

    database._attach, query.execute = _attach, forgetful
