"""Dated files on an SFTP server, which the tests run with paramiko."""

import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import paramiko
import pytest

import dayfold
from tests.files.containers import zip_of

PASSWORD = "correct-horse"


class Files(paramiko.SFTPServerInterface):
    def __init__(self, server):
        self.root = server.root

    def canonicalize(self, path):
        return str(Path("/", Path(f"{self.root}{path}").resolve().relative_to(self.root)))

    def list_folder(self, path):
        if path.endswith("locked"):
            return paramiko.SFTP_PERMISSION_DENIED
        return [paramiko.SFTPAttributes.from_stat(f.lstat(), f.name) for f in Path(f"{self.root}{path}").iterdir()]

    def stat(self, path):
        file = Path(f"{self.root}{path}")
        return paramiko.SFTPAttributes.from_stat(file.stat()) if file.exists() else paramiko.SFTP_NO_SUCH_FILE

    def open(self, path, flags, attr):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = Path(f"{self.root}{path}").open("rb")  # noqa: SIM115
        return handle


class Server(paramiko.ServerInterface):
    def __init__(self, root):
        self.root, self.key, self.passwords = root, paramiko.ECDSAKey.generate(), []
        self.user_key = paramiko.ECDSAKey.generate()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"[127.0.0.1]:{self.listener.getsockname()[1]}"
        self.url = f"sftp://me@127.0.0.1:{self.listener.getsockname()[1]}"

    def serve(self):
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self.listener.accept()[0])
                transport.add_server_key(self.key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transport.start_server(threading.Event(), self)

    def check_auth_password(self, username, password):
        self.passwords.append(password)
        return paramiko.AUTH_SUCCESSFUL if (username, password) == ("me", PASSWORD) else paramiko.AUTH_FAILED

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self.user_key else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = Server(tmp_path / "server")
    server.write("t/20240101/a [1]#.csv", b"id,v\n1,a\n")
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"{server.host} {server.key.get_name()} {server.key.get_base64()}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("DAYFOLD_SFTP_PASSWORD", PASSWORD)
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve, daemon=True).start()
    with server.listener:
        yield server
        server.listener.shutdown(socket.SHUT_RDWR)


def values(source, into="h"):
    dayfold.fold(source, "id", into=into, db="t.duckdb")
    return [dayfold.asof(into, day, db="t.duckdb")["v"].to_pylist() for day in ("2024-01-01", "2024-01-02")]


def refusal(source):
    with pytest.raises(dayfold.DayfoldError) as raised:
        values(source)
    return str(raised.value)


def test_a_folder_is_folded_and_a_corrected_file_repairs_it(server):
    server.write("elsewhere/a.zip", zip_of({"a.csv": "id,v\n1,b\n", "b.csv": "id,v\n2,c\n"}))
    (server.root / "t/20240102").symlink_to(server.root / "elsewhere")
    (server.root / "t/20240101/again").symlink_to(server.root / "t")
    assert values(f"{server.url}/t") == [["a"], ["b", "c"]]
    assert dayfold.fold(f"{server.url}/t", "id", into="h", db="t.duckdb").folded == []
    os.utime(server.write("t/20240101/a [1]#.csv", b"id,v\n1,z\n"), (0, 0))
    assert values(f"{server.url}/t") == [["z"], ["b", "c"]]
    assert values(server.url + "/t/{date}/*.zip/b.csv", "by_pattern") == [[], ["c"]]
    assert values(f"{server.url}/t/20240102/a.zip", "one_file") == [[], ["b", "c"]]
    assert PASSWORD.encode() not in Path("t.duckdb").read_bytes()


def test_a_key_of_the_user_logs_in(server, monkeypatch):
    monkeypatch.delenv("DAYFOLD_SFTP_PASSWORD")
    server.user_key.write_private_key_file(".ssh/id_ecdsa")
    assert values(f"{server.url}/t") == [["a"], ["a"]]


def test_an_unknown_server_gets_no_password(server):
    server.key = paramiko.ECDSAKey.generate()
    assert "does not match" in refusal(f"{server.url}/t")
    Path(".ssh/known_hosts").unlink()
    assert server.key.fingerprint in refusal(f"{server.url}/t")
    assert server.passwords == []


def test_a_password_reaches_no_error_and_no_ledger(server, monkeypatch):
    monkeypatch.setenv("DAYFOLD_SFTP_PASSWORD", "wrong-horse")
    said = refusal(f"{server.url}/t") + refusal(server.url.replace("me@", f"me:{PASSWORD}@") + "/t")
    assert ("Authentication failed" in said, "DAYFOLD_SFTP_PASSWORD" in said, "horse" in said) == (True, True, False)
    assert not any(b"horse" in path.read_bytes() for path in Path().glob("t.duckdb*"))


def test_a_folder_that_cannot_be_listed_stops_the_run(server):
    server.write("t/20240101/locked/b.csv", b"id,v\n2,b\n")
    assert "Permission denied" in refusal(f"{server.url}/t")


def test_a_missing_driver_names_its_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    assert "`sftp` extra" in refusal(f"{server.url}/t")
