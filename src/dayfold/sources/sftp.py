"""Files on an SFTP server."""

import logging
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from dayfold.model.errors import DayfoldError, MissingExtraError
from dayfold.sources.base import Part
from dayfold.sources.stores import Store, reading_from

_PATIENCE = 60  # seconds without an answer


class Sftp(Store):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._server, _, path = root.removeprefix("sftp://").partition("/")
        self._top = PurePosixPath("/", path)
        self._turn = threading.Lock()  # the client serves one thread at a time

    @cached_property
    def _system(self) -> Any:
        try:
            return _connected(self._server)
        except ImportError:
            raise MissingExtraError(self.root, "sftp") from None

    @contextmanager
    def _session(self) -> Iterator[Any]:
        with self._turn, reading_from(self.root):
            yield self._system

    def is_file(self) -> bool:
        return bool(self._stamps([""])[0])

    def walk(self, enters: Callable[[str], bool]) -> Iterator[Part]:
        """The `find` of fsspec would pass over a folder that cannot be listed, and so make a dump smaller."""
        parts = []
        with self._session() as system:
            folders = [""] if self._facts("") else []
            while folders:
                folder = folders.pop()
                for facts in system.ftp.listdir_attr(str(self._top / folder)):
                    name, is_link = folder + facts.filename, stat.S_ISLNK(facts.st_mode)
                    facts = self._facts(name) if is_link else facts
                    if not (facts and stat.S_ISDIR(facts.st_mode)):
                        parts.append(_part(name, facts))
                    elif enters(name) and not (is_link and self._leads_up(self._top / name)):
                        folders.append(name + "/")
        return iter(parts)

    def _leads_up(self, link: PurePosixPath) -> bool:
        target, *above = (PurePosixPath(self._system.ftp.normalize(str(path))) for path in (link, *link.parents))
        return any(folder.is_relative_to(target) for folder in above)

    def _facts(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return self._system.ftp.stat(str(self._top / name))
        return None

    def _stamps(self, names: Sequence[str]) -> list[str]:
        with self._session():
            return [_part(name, self._facts(name)).stamp for name in names]

    def _fetched(self, name: str, temp: Path) -> Path:
        with self._session() as system:
            try:
                system.get_file(str(self._top / name), str(temp))
            except FileNotFoundError:
                temp.unlink(missing_ok=True)
        return temp

    def remove(self, name: str) -> None:
        with self._session() as system:
            system.ftp.remove(str(self._top / name))


def _part(name: str, facts: Any) -> Part:
    is_file = facts and stat.S_ISREG(facts.st_mode)
    return Part(name, f"{facts.st_size}-{facts.st_mtime}", facts.st_size) if is_file else Part(name, "")


def _connected(server: str) -> Any:
    import paramiko
    from fsspec.implementations.sftp import SFTPFileSystem

    address = urlsplit(f"//{server}")

    class KnownHostsOnly(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            raise DayfoldError(
                f"The key of {hostname} is not in ~/.ssh/known_hosts, so the login was not sent. It shows as "
                f"{key.fingerprint}. Check that with the server's owner, and connect once with `sftp` to record it."
            )

    class System(SFTPFileSystem):  # type: ignore[misc]
        cachable = False

        def _connect(self) -> None:
            """By itself, fsspec would send the password to any server that answers."""
            self.client = paramiko.SSHClient()
            weakref.finalize(self, self.client.close)
            self.client.load_system_host_keys()
            self.client.set_missing_host_key_policy(KnownHostsOnly)
            self.client.connect(self.host, **self.ssh_kwargs)
            self.ftp = self.client.open_sftp()
            self.ftp.get_channel().settimeout(_PATIENCE)

    # Without a handler, Python would print the tracebacks that paramiko logs.
    if not (logger := logging.getLogger("paramiko")).handlers:
        logger.addHandler(logging.NullHandler())
    password = os.environ.get("DAYFOLD_SFTP_PASSWORD") or None
    return System(
        address.hostname,
        port=address.port or 22,
        username=unquote(address.username or "") or None,
        password=password,
        timeout=_PATIENCE,
    )
