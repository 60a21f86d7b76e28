"""From the files under an address to dumps."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from os.path import commonprefix
from pathlib import Path
from typing import Any, cast

from dayfold.model.addresses import has_scheme, is_url
from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.secrets import Secrets
from dayfold.readers.base import UnreadableError
from dayfold.sources.base import Dump, Part
from dayfold.sources.dates import WILD, Dated, Pattern, UnclearError, dates_in, moment_of, patterns_for
from dayfold.sources.names import ARCHIVE_ENDING, has_data_suffix, is_archive, may_be_data, may_hold_data
from dayfold.sources.stores import EXTRAS, Store
from dayfold.sources.stores import THREADS as THREADS
from dayfold.sources.stores import Bucket as Bucket
from dayfold.sources.stores import Disk as Disk

_UNDECODED = re.compile("[\udc80-\udcff]")
_INTO_ARCHIVE = re.compile(f"{ARCHIVE_ENDING}(?=/)")
_PATTERN_START = re.compile(f"{WILD.pattern}|{_INTO_ARCHIVE.pattern}")


def store_at(root: str) -> Store:
    if root.startswith("sftp://"):
        from dayfold.sources.sftp import Sftp

        return Sftp(root)
    return Bucket(root) if has_scheme(root) else Disk(root)


def settled(address: str) -> str:
    """An address that means the same from any working directory. One that holds a secret is refused."""
    scheme, _, rest = (address := address.removeprefix("file://")).partition("://")
    if not is_url(address):
        return os.path.abspath(os.path.expanduser(scheme))  # noqa: PTH100, PTH111 (links must stay as they are)
    if scheme.lower() not in (*EXTRAS, "sftp"):
        known = "a folder, or s3://, gs://, az:// or sftp://"
        raise UsageError(f"Files cannot be read from a {scheme[:20]}:// URL. Use {known}.")
    if re.match(r"[^/]*:[^@]*@", rest) or re.search(r"\?[\w-]+=", rest):
        where = "DAYFOLD_SFTP_PASSWORD" if scheme.lower() == "sftp" else "the environment"
        raise UsageError(f"The source's URL holds credentials or a query. Give credentials in {where} instead.")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


@dataclass(frozen=True)
class _Members(Sequence[Part]):
    """The parts of a dump, with the members of its archives in place of those. They are opened on first use."""

    files: tuple[Part, ...]
    store: Store = field(compare=False)

    @cached_property
    def _parts(self) -> list[Part]:
        parts = (part for file in self.files for part in self._opened(file))
        return sorted(parts, key=lambda part: part.name)

    def _opened(self, file: Part) -> list[Part]:
        """An archive that cannot be read stays one part. Reading that part then says why."""
        with suppress(UnreadableError):
            return self.store.members(file, of_one_day=True)
        return [file]

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]


@dataclass(frozen=True)
class _DumpWithArchives(Dump):
    """It is told from the listing alone whether such a dump has changed, so an idle run opens no archive."""

    closed: Dump = field(kw_only=True)  # the same dump, with each archive as one part

    @cached_property
    def fingerprint(self) -> str:
        return self.closed.fingerprint

    @property
    def size(self) -> int:
        return self.closed.size


@dataclass(frozen=True)
class Listing:
    address: str
    store: Store
    pattern: Pattern | None
    archives: Pattern | None = None  # those that the pattern leads into, which are listed like folders
    secrets: Secrets = field(default_factory=Secrets, compare=False)  # the variables in the address

    @classmethod
    def of(cls, given: str) -> "Listing":
        secrets = Secrets()
        with secrets.masking():
            listing = cls._at(settled(secrets.expanded(given)))
        return replace(listing, address=secrets.unexpanded(listing.address), secrets=secrets)

    @classmethod
    def _at(cls, address: str) -> "Listing":
        root, rest = _split(address)
        if rest:
            inside = _INTO_ARCHIVE.search(rest)
            return cls(address, store_at(root), Pattern.parse(rest), inside and Pattern.parse(rest[: inside.end()]))
        if not (store := store_at(root)).is_file():
            return cls(address, store, None)
        root, _, rest = root.rpartition("/")
        return cls(address, store_at(root), Pattern(re.compile(re.escape(rest) + r"\Z")))

    def place(self, name: str) -> str:
        return f"{self._shown}{name}".rstrip("/")

    @cached_property
    def _shown(self) -> str:
        return self.secrets.unexpanded(f"{self.store.root}/").removeprefix(f"{Path.cwd()}/")

    def walk(self) -> Iterator[Part]:
        """Data or not."""
        files = self.store.walk(may_hold_data)
        return (part for file in files for part in self._entered(file)) if self.archives else files

    def _entered(self, file: Part) -> list[Part]:
        if not (self.archives and self.archives.regex.fullmatch(file.name) and may_be_data(Path(file.name).name)):
            return [file]
        try:
            return self.store.members(file)
        except UnreadableError as error:
            raise DayfoldError(error.at(self.place(file.name)), " Nothing was written.") from None

    def dumps(self, found: Iterable[Part] | None = None) -> list[Dump]:
        with self.secrets.masking():
            parts = {part.name: part for part in (self.walk() if found is None else found) if self.wants(part.name)}
        try:
            moments = self._by_pattern(list(parts)) if self.pattern and self.pattern.has_date else self._found(parts)
        except UnclearError as error:
            raise DayfoldError(
                f"{self.place('') or '.'}: {error}\nNothing was written. {self._advice(sorted(parts))}"
            ) from None
        groups: dict[datetime, list[Part]] = defaultdict(list)
        for name in sorted(moments):
            if _UNDECODED.search(place := self.place(name)):
                shown = _UNDECODED.sub("?", place)
                raise DayfoldError(f"The name of {shown} is not UTF-8. Nothing was written. Rename it.")
            groups[moments[name]].append(parts[name])
        return [self._dump(moment, tuple(files)) for moment, files in sorted(groups.items())]

    def _dump(self, moment: datetime, files: tuple[Part, ...]) -> Dump:
        dump = Dump(moment, files, self._place_of(files))
        if self.archives or not any(is_archive(file.name) for file in files):
            return dump
        return _DumpWithArchives(moment, cast(Any, _Members(files, self.store)), dump.place, closed=dump)

    def _advice(self, names: Sequence[str]) -> str:
        if fitting := patterns_for(names):
            examples = (f"'{self.place(text)}' ({count:,} of the {len(names):,} files)" for text, count in fitting)
        elif is_archive(names[0]):
            return f"If the names inside the archive have dates, give the source as '{self.place(names[0])}/*'."
        else:
            examples = (f"'{self.place(text)}'" for text in ("{date:%Y%m%d}", "*{date:%m-%d-%Y}*.csv"))
        return f"Give the source as a pattern, which takes only the names that fit it, such as {' or '.join(examples)}."

    def wants(self, name: str) -> bool:
        return may_be_data(name.rpartition("/")[2]) and (not self.pattern or bool(self.pattern.regex.match(name)))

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
        undated = [name for name in names if above + name not in dated]
        if dated and undated:
            has_archives = any(map(is_archive, dated))
            undated = [name for name in undated if has_data_suffix(name) or (has_archives and is_archive(name))]
        if undated:
            raise UnclearError(f"There is no date in {some_of(undated, 3)}.")
        _check_alike(dated)
        return {name.removeprefix(above): date.moment for name, date in dated.items()}


@lru_cache(4_096)
def _moment_spelled(*fields: tuple[str, str | None]) -> datetime | None:
    return moment_of(dict(fields))


def _split(address: str) -> tuple[str, str]:
    """The folder to list, and the pattern below it. A name that is there as written is no pattern."""
    for wild in _PATTERN_START.finditer(address):
        end = (address + "/").index("/", wild.start())
        if has_scheme(address) or not os.path.exists(address[: end + 1]):  # noqa: PTH110 (a last / asks for a folder)
            root = address[: wild.start()].rpartition("/")[0]
            return root, address[len(root) + 1 :]
    return address, ""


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
