"""From the files under an address, on a disk or in an object store, to dumps."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from os.path import commonprefix
from pathlib import Path
from typing import Any, Protocol

from dayfold.model.addresses import has_scheme, is_url
from dayfold.model.errors import DayfoldError, MissingExtraError, UsageError, some_of
from dayfold.sources.base import Dump, Part
from dayfold.sources.dates import WILD, Dated, Pattern, UnclearError, dates_in, moment_of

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
    return Bucket(root) if has_scheme(root) else Disk(root)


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


_NO_DATA = re.compile(
    r"^[.~]|^_(?!.*[0-9]{6}.*\.)|~$|\$folder\$$|:Zone\.Identifier$"
    r"|^(readme|licen[cs]e|changelog)\b|^(success|done|ready|manifest|thumbs|desktop)(\.\w+)?$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|inprogress|_copying_|swp|bak|lock|crc|md5|sha\d*|sig|manifest"
    r"|done|ok|ready|success|dump_bit|flg|trg|ctl|md|rst|log|pdf|png|jpe?g|html?|docx?|py|sh|sql|ya?ml|toml|duckdb|wal)$",
    re.I,
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_NO_DATA_FOLDER = re.compile(r"(^|/)(\.|_(?![^/]*(=|[0-9]{6})))[^/]*$")


@dataclass(frozen=True)
class Listing:
    address: str
    store: Store
    pattern: Pattern | None

    @classmethod
    def of(cls, given: str) -> "Listing":
        address = settled(given)
        root, rest = _split(address)
        if not rest and store_at(root).is_file():
            root, _, rest = root.rpartition("/")
            pattern: Pattern | None = Pattern(re.compile(re.escape(rest) + r"\Z"))
        else:
            pattern = Pattern.parse(rest) if rest else None
        return cls(address, store_at(root), pattern)

    def place(self, name: str) -> str:
        return f"{self._shown}{name}".rstrip("/")

    @cached_property
    def _shown(self) -> str:
        return f"{self.store.root}/".removeprefix(f"{Path.cwd()}/")

    def walk(self) -> Iterator[Part]:
        """Data or not."""
        return self.store.walk(self._enters)

    def dumps(self, found: Iterable[Part] | None = None) -> list[Dump]:
        parts = {part.name: part for part in (self.walk() if found is None else found) if self.wants(part.name)}
        try:
            moments = self._by_pattern(list(parts)) if self.pattern and self.pattern.has_date else self._found(parts)
        except UnclearError as error:
            raise DayfoldError(
                f"{self.place('') or '.'}: {error}\nNothing was written. Give the source as a pattern, which takes "
                f"only the names that fit it, such as '{self.place('{date:%Y%m%d}')}' "
                f"or '{self.place('*{date:%m-%d-%Y}*.csv')}'."
            ) from None
        groups: dict[datetime, list[Part]] = defaultdict(list)
        for name in sorted(moments):
            if _UNDECODED.search(place := self.place(name)):
                shown = _UNDECODED.sub("?", place)
                raise DayfoldError(f"The name of {shown} is not UTF-8. Nothing was written. Rename it.")
            groups[moments[name]].append(parts[name])
        return [Dump(moment, tuple(group), self._place_of(group)) for moment, group in sorted(groups.items())]

    def _enters(self, folder: str) -> bool:
        return folder.isdigit() or not _NO_DATA_FOLDER.search(folder)

    def wants(self, name: str) -> bool:
        return _may_be_data(name.rpartition("/")[2]) and (not self.pattern or bool(self.pattern.regex.match(name)))

    def _place_of(self, parts: Sequence[Part]) -> str:
        if len(parts) == 1:
            return self.place(parts[0].name)
        shared = commonprefix([part.name for part in parts])  # noqa: RUF071 (a shared start of a name is wanted)
        return self.place(shared.rpartition("/")[0] or shared + "*")

    def _by_pattern(self, names: Sequence[str]) -> dict[str, datetime]:
        assert self.pattern
        moments = {}
        for name in names:
            match = self.pattern.regex.match(name)
            if not match or not (moment := _moment_spelled(*match.groupdict().items())):
                raise DayfoldError(
                    f"{self.place(name)}: as {self.address} reads it, its date is not in the calendar. "
                    "Nothing was written. Correct the pattern or the name."
                )
            moments[name] = moment
        return moments

    def _found(self, parts: Mapping[str, Part]) -> dict[str, datetime]:
        names = sorted(parts)
        # The address may itself be one dump's folder, or one year's.
        folders = self.store.root.split("/")
        for depth in range(4):
            above = "".join(f"{folder}/" for folder in folders[len(folders) - depth :])
            if dated := dates_in([above + name for name in names]):
                break
        undated = [name for name in names if above + name not in dated and (not dated or _has_data_suffix(name))]
        if undated:
            raise UnclearError(f"There is no date in {some_of(undated, 3)}.")
        _check_alike(dated)
        return {name.removeprefix(above): date.moment for name, date in dated.items()}


def _has_data_suffix(name: str) -> bool:
    from dayfold.readers.formats import FORMATS  # this loads DuckDB, which most listings do not need

    suffixes = "|".join(re.escape(suffix) for format_ in FORMATS for suffix in format_.suffixes)
    return bool(re.search(rf"\.({suffixes})(\.(gz|gzip|zst|zstd|zip))?$", name, re.I))


# Many series have the same days, and the same names in them.
@lru_cache(4_096)
def _may_be_data(file: str) -> bool:
    return not _NO_DATA.search(file)


@lru_cache(4_096)
def _moment_spelled(*fields: tuple[str, str | None]) -> datetime | None:
    return moment_of(dict(fields))


def _split(address: str) -> tuple[str, str]:
    """The folder to list, and the pattern below it. A name that is there as written is no pattern."""
    for wild in WILD.finditer(address):
        end = (address + "/").index("/", wild.start())
        if has_scheme(address) or not _exists(address[:end]):
            root = address[: wild.start()].rpartition("/")[0]
            return root, address[len(root) + 1 :]
    return address, ""


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _check_alike(dated: Mapping[str, Dated]) -> None:
    """Refuse to take a copy such as `20240101_old/` or `x_20240101 (1).csv` for a dump, or for part of one."""
    firsts: dict[datetime | None, tuple[str, str]] = {}
    for name, (moment, start, end) in dated.items():
        rest, in_folder, _ = name[end:].partition("/")
        around = name[:start] + "/" + (rest if in_folder else re.sub(r"(\.[a-z]\w*)+$", "", rest, flags=re.I))
        # The parts of one dump differ in numbers, ids and partition values, and in nothing else.
        shape = re.sub(r"=[^/]*|[0-9a-f-]{32,}|(?<![vV0-9])[0-9]+", "#", around)
        first_shape, first = firsts.setdefault(None if in_folder else moment, (shape, name))
        if shape != first_shape:
            raise UnclearError(f"{first} and {name} are not named alike, so one may not belong to the series.")
