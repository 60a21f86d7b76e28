"""What runs in Airflow's process. Runs are made and tasks executed by Airflow's own code, one pass at a time."""

import os
import sys
from pathlib import Path

BUNDLE = "dags-folder"

_dags = {}


def start(home, environment):
    log = os.open(Path(home, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.update(environment)

    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.utils.db import initdb

    initdb()
    DagBundlesManager().sync_bundles_to_db()


def parse(file):
    """The DAG's id and its tasks, as the scheduler has them."""
    from airflow.dag_processing.dagbag import BundleDagBag, sync_bag_to_db

    bag = BundleDagBag(dag_folder=file, bundle_path=file.parent, bundle_name=BUNDLE)
    assert not bag.import_errors, bag.import_errors
    sync_bag_to_db(bag, BUNDLE, None)
    (dag,) = bag.dags.values()
    _dags[dag.dag_id] = dag
    return dag.dag_id, {
        task.task_id: {
            "upstream": set(task.upstream_task_ids),
            "outlets": [asset.uri for asset in task.outlets],
            "owner": task.owner,
            "retries": task.retries,
        }
        for task in _stored(dag.dag_id).tasks
    }


def scheduled(dag_id, after):
    """The first run that the timetable has from that time on."""
    from datetime import timedelta

    info = next(iter(_stored(dag_id).iter_dagrun_infos_between(after, after + timedelta(2))))
    return _created(dag_id, "scheduled", info.run_after, info.logical_date, info.data_interval)


def triggered(dag_id, run_after, conf=None, run_type="manual"):
    """With no logical date."""
    return _created(dag_id, run_type, run_after, conf=conf)


def backfilled(dag_id, first, last, reverse):
    """Its runs, in the order in which the scheduler starts them."""
    from airflow.models.backfill import BackfillDagRun, _create_backfill
    from airflow.utils.session import create_session

    options = {"max_active_runs": 1, "dag_run_conf": None, "triggering_user_name": None}
    backfill = _create_backfill(dag_id=dag_id, from_date=first, to_date=last, reverse=reverse, **options)
    with create_session() as session:
        links = session.query(BackfillDagRun).filter_by(backfill_id=backfill.id).order_by("sort_ordinal")
        return [link.dag_run.run_id for link in links]


def advance(dag_id, run_id):
    """Execute each task that is or becomes ready, once. Gives the run's state, and each task's with its try."""
    from airflow.models.dagrun import DagRun
    from airflow.sdk.definitions.dag import _run_task
    from airflow.utils.session import create_session

    executed = set()
    with create_session(scoped=False) as session:
        run = session.query(DagRun).filter_by(dag_id=dag_id, run_id=run_id).one()
        run.dag, run.state = _stored(dag_id), "running"
        for _ in _dags[dag_id].tasks:
            session.commit()
            session.expire_all()
            ready = [ti for ti in run.update_state(session=session)[0] if ti.task_id not in executed]
            run.schedule_tis(ready, session=session)
            session.commit()
            for ti in ready:
                session.refresh(ti)
                executed.add(ti.task_id)
                _run_task(ti=ti, task=_dags[dag_id].get_task(ti.task_id))
        session.commit()
        session.expire_all()
        run.update_state(session=session)
        return _outcome(run, session)


def tested(dag_id, **options):
    from airflow.utils.session import create_session

    run = _dags[dag_id].test(**options)
    with create_session() as session:
        return _outcome(run, session)


def asset_events(dag_id):
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session

    with create_session() as session:
        return {event.asset.uri: event.extra for event in session.query(AssetEvent).filter_by(source_dag_id=dag_id)}


def address(fields):
    """What a connection stands for, and the key in the file that was made for it."""
    from urllib.parse import parse_qsl, urlsplit

    from airflow.sdk import Connection

    from dayfold.integrations.airflow.connections import address_of

    with address_of(Connection(conn_id="c", **fields)) as url:
        made = [Path(value) for _, value in parse_qsl(urlsplit(url).query) if "dayfold-" in value]
        keys = [path.read_text() for path in made]
    assert not any(path.exists() for path in made)
    return url, keys


def set_patience(seconds):
    from dayfold.integrations.airflow import operator

    operator.PATIENCE_SECONDS = seconds


def _outcome(run, session):
    tasks = {ti.task_id: (str(ti.state or ""), ti.try_number) for ti in run.get_task_instances(session=session)}
    return str(run.state), tasks


def _stored(dag_id):
    from airflow.models.serialized_dag import SerializedDagModel

    return SerializedDagModel.get_dag(dag_id)


def _created(dag_id, run_type, run_after, logical_date=None, data_interval=None, conf=None):
    from airflow.utils.types import DagRunTriggeredByType, DagRunType

    run = _stored(dag_id).create_dagrun(
        run_id=DagRunType(run_type).generate_run_id(suffix=run_after.isoformat()),
        logical_date=logical_date,
        data_interval=data_interval,
        run_after=run_after,
        conf=conf,
        run_type=DagRunType(run_type),
        triggered_by=DagRunTriggeredByType.TEST,
        state="running",
    )
    return run.run_id
