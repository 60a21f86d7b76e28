"""Where files lie: a disk, or an object store behind fsspec."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from dayfold.model.addresses import is_url
from dayfold.model.errors import DayfoldError, MissingExtraError, UsageError
from dayfold.sources.base import Part

THREADS = 8

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}


class Store(Protocol):
    """The files under one root, which is a folder or is itself a file."""

    root: str

    def is_file(self) -> bool: ...

    def walk(self, enters: Callable[[str], bool]) -> Iterator[Part]:
        """Every file, but for those in a folder whose relative name `enters` turns down."""

    def stamps(self, names: Sequence[str]) -> list[str]:
        """The files' stamps as they are now. That of a file which is gone is empty."""

    def local(self, name: str, temp: Path) -> Path:
        """The file on this machine, downloaded to `temp` if need be. May raise OSError."""


class Disk:
    def __init__(self, root: str) -> None:
        self.root = root

    def is_file(self) -> bool:
        with _listing():
            return Path(self.root).is_file()

    def walk(self, enters: Callable[[str], bool]) -> Iterator[Part]:
        with _listing():
            folders = [""] if Path(self.root).is_dir() else []
            while folders:
                folder = folders.pop()
                with os.scandir(f"{self.root}/{folder}") as entries:
                    for entry in entries:
                        name = folder + entry.name
                        if not entry.is_dir():
                            yield _part(name, entry)
                        elif enters(name) and not (entry.is_symlink() and _leads_up(Path(entry.path))):
                            folders.append(name + "/")

    def stamps(self, names: Sequence[str]) -> list[str]:
        return [_part(name, Path(self.root, name)).stamp for name in names]

    def local(self, name: str, temp: Path) -> Path:
        return Path(self.root, name)


@contextmanager
def _listing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DayfoldError(f"{error.filename} cannot be listed: {error.strerror}. Nothing was written.") from None


def _leads_up(link: Path) -> bool:
    target = link.resolve()
    return any(folder.resolve().is_relative_to(target) for folder in link.parents)


def _part(name: str, file: "os.DirEntry[str] | Path") -> Part:
    try:
        facts = file.stat()
    except OSError:  # a broken link, or a file that went just now: reading it will say so
        return Part(name, "")
    stamp = f"{facts.st_size}-{facts.st_mtime_ns}-{facts.st_ctime_ns}" if stat.S_ISREG(facts.st_mode) else ""
    return Part(name, stamp, facts.st_size)


class Bucket:
    def __init__(self, root: str) -> None:
        self.root = root

    @cached_property
    def _system(self) -> Any:
        import fsspec

        try:
            with self._translated():
                return fsspec.url_to_fs(self.root, use_listings_cache=False)[0]
        except ImportError:
            raise MissingExtraError(self.root, _EXTRAS[self.root.partition("://")[0]]) from None

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (DayfoldError, ImportError):
            raise
        except Exception as error:  # each store's client has errors of its own
            said = re.sub(r"\?\S+", "", str(error))  # a query string may hold a signature
            raise DayfoldError(
                f"{self.root} cannot be read: {said}. Check the URL and the store's credentials, then run this again."
            ) from None

    def is_file(self) -> bool:
        with self._translated():
            return bool(self._system.isfile(self.root))

    def walk(self, enters: Callable[[str], bool]) -> Iterator[Part]:
        with self._translated():
            top = self._system._strip_protocol(self.root).rstrip("/") + "/"
            try:
                found = self._system.find(top, detail=True)
            except FileNotFoundError as error:
                if "bucket" in str(error).replace(top.rstrip("/"), "").lower():  # a folder may yet come
                    raise
                return
        for path, facts in found.items():
            name = path.removeprefix(top)
            folders = (name[: slash.start()] for slash in re.finditer("/", name))
            if path.startswith(top) and name and not name.endswith("/") and all(map(enters, folders)):
                yield Part(name, _stamp(facts), facts["size"])

    def stamps(self, names: Sequence[str]) -> list[str]:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(self._stamp_of, names))

    def _stamp_of(self, name: str) -> str:
        with self._translated():
            try:
                return _stamp(self._system.info(self.url(name)))
            except FileNotFoundError:
                return ""

    def local(self, name: str, temp: Path) -> Path:
        # An outage is no fault of the dump, so only a file that is gone counts against it.
        with self._translated():
            try:
                self._system.get_file(self.url(name), str(temp))
            except FileNotFoundError:
                temp.unlink(missing_ok=True)
        return temp

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def excerpt(self, name: str, start: int, end: int | None = None) -> bytes:
        """A slice of a file, or nothing if it is gone."""
        with self._translated():
            try:
                return bytes(self._system.cat_file(self.url(name), start=start, end=end))
            except FileNotFoundError:
                return b""


def _stamp(facts: dict[str, Any]) -> str:
    version = facts.get("ETag") or facts.get("etag") or facts.get("mtime") or facts.get("last_modified")
    return f"{facts['size']}-" + str(version).strip('"')


def store_at(root: str) -> Store:
    return Bucket(root) if "://" in root else Disk(root)


def settled(address: str) -> str:
    """An address that means the same from any working directory. One that holds a secret is refused."""
    scheme, _, rest = (address := address.removeprefix("file://")).partition("://")
    if not is_url(address):
        return os.path.abspath(os.path.expanduser(scheme))  # noqa: PTH100, PTH111 (links must stay as they are)
    if scheme.lower() not in _EXTRAS:
        raise UsageError(f"Files cannot be read from a {scheme[:20]}:// URL. Use a folder, or s3://, gs:// or az://.")
    if re.match(r"[^/@]*:[^@]*@", rest) or re.search(r"\?[\w-]+=", rest):
        raise UsageError("The source's URL holds credentials or a query. Give credentials in the environment instead.")
    return f"{scheme.lower()}://{rest.rstrip('/')}"
