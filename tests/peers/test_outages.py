"""A PostgreSQL connection that drops, and an S3 emulator (moto) that fails and lists two objects to a page."""

import selectors
import socket
import socketserver
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

import dayfold
from tests.faults.test_secrets import MARK, check_project
from tests.faults.trial import COMMANDS, Trial
from tests.lake import Lake


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


class Line(socketserver.ThreadingTCPServer):
    """Passes bytes on. Once `fuse` packets have gone to the server, it hangs up without the answer."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.fuse, self.packets = port, None, []

    def finish_request(self, client, _):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.port)) as server,
            selectors.DefaultSelector() as ends,
        ):
            for end, other in (client, server), (server, client):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(end, selectors.EVENT_READ, other)
            while packet := (ready := ends.select()[0][0]).fileobj.recv(2**16):
                ready.data.sendall(packet)
                if ready.data is server:
                    self.packets.append(packet)
                    if self.fuse and self.fuse(self.packets):
                        self.fuse = None
                        return


@pytest.mark.xdist_group("postgres")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_dropped_connection_leaves_every_day_whole(start, tmp_path, command):
    url = start("postgres")
    with Lake(url) as lake, serving(Line(port := urlsplit(url).port)) as line:
        trial = Trial(tmp_path, command, 0, url.replace(str(port), str(line.server_address[1])), lake.schema)
        trial.change()
        trial.call()
        cuts = [lambda sent, at=at: len(sent) == at for at in trial.random.sample(range(5, len(line.packets) // 2), 2)]
        cuts += [lambda sent, word=word: word in sent[-1] for word in (b"COPY", b"COMMIT")]
        trial.recover()
        failures = 0
        for cut in cuts:
            trial.change()
            line.packets, line.fuse = [], cut
            try:
                trial.call()
            except dayfold.DayfoldError as error:
                failures += 1
                assert "connection" in str(error), error
            line.fuse = None
            trial.look()
            trial.recover()
        assert failures > 1


@pytest.mark.xdist_group("postgres")
def test_two_runs_at_once_and_a_reader_between_them(start, tmp_path):
    with Lake(start("postgres")) as lake:
        trial = Trial(tmp_path, "run", 1, lake.db, lake.schema)
        for _ in ("the first run", "a later one"):
            trial.change()
            runs = trial.start(), trial.start()
            while any(run.lasts(0.1) for run in runs):
                trial.look()
            for ended in (run.ended() for run in runs):
                assert ended.status == 0, ended.said
            assert trial.look() == "new"
            trial.recover()


@pytest.mark.xdist_group("postgres")
def test_the_password_of_a_project_that_runs_and_fails_comes_out_nowhere(start, tmp_path, monkeypatch):
    with Lake(start("postgres")) as lake:
        check_project(tmp_path, monkeypatch, lake.db.replace("@", f":{MARK}-password@"), lake.schema)


class Store:
    """moto, behind a layer that gives `fault` as the answer to the requests that `strikes` picks."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self.moto = DomainDispatcherApplication(create_backend_app)
        self.strikes, self.fault, self.counts = None, None, Counter()

    def __call__(self, request, answer):
        query, path = request["QUERY_STRING"], request["PATH_INFO"]
        kind = "next page" if "continuation-token" in query else "list" if "list-type" in query else ""
        if kind and "max-keys" not in query:
            request["QUERY_STRING"] += "&max-keys=2"
        kind = kind or request["REQUEST_METHOD"]
        self.counts[kind] += 1
        if kind != self.strikes or (kind in ("GET", "HEAD") and not path.endswith(".csv")):
            return self.moto(request, answer)
        self.counts["struck"] += 1
        if self.fault == "cut short":
            return [b"".join(self.moto(request, answer))[:-20]]
        if self.fault.startswith("500"):
            self.strikes = None
        answer(self.fault, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{self.fault[4:]}</Code><Message>{self.fault[4:]}</Message></Error>".encode()]


@pytest.fixture
def store(monkeypatch):
    import s3fs
    from werkzeug.serving import make_server

    with serving(make_server("127.0.0.1", 0, store := Store(), threaded=True)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        store.system = s3fs.S3FileSystem()
        yield store
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("command", ["fold", "load"])
def test_an_outage_of_the_store_is_no_change_of_the_dumps(store, tmp_path, command):
    store.system.mkdir(command)
    trial = Trial(
        tmp_path,
        command,
        0,
        files=f"s3://{command}",
        put=lambda name, content: store.system.pipe_file(f"{command}/{name}", content),
    )
    trial.change()
    store.strikes, store.fault = "GET", "500 InternalError"
    trial.recover()
    assert (store.counts["struck"], store.counts["next page"] >= 4) == (1, True)

    trial.change()
    denials = [(kind, "403 AccessDenied") for kind in ("list", "next page", "HEAD", "GET")]
    for store.strikes, store.fault in [*denials, ("next page", "404 NoSuchBucket"), ("GET", "cut short")]:
        print(store.strikes, store.fault)
        with pytest.raises(dayfold.DayfoldError, match="cannot be read"):
            trial.call()
        assert trial.look() == "old"
    store.strikes = None
    trial.recover()
