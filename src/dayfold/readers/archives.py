"""Zip and tar archives. A member's name is only a label: it never decides where anything is written."""

import math
import re
import stat
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from dayfold.readers.base import UnreadableError, check_unpacked
from dayfold.readers.encoding import BLOCK, damaged, read_packed, unpacking

MOST_MEMBERS = 10_000

# The libraries hold a zip's directory and a tar's headers in memory, however long these claim to be.
_MOST_DIRECTORY_BYTES = 8 * 2**20
_MOST_HEADER_BYTES = 2**17
_TAR_BUFFER = 2**16
_MOST_ZIP_PASSES = 100  # to unpack one zip, since each pass reads its directory again
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, ValueError, NotImplementedError, RecursionError)


@dataclass(frozen=True)
class Member:
    name: str  # with its folders, and without any . or .. among them
    size: int
    open: Callable[[], IO[bytes]] | None  # None for a link or a device


class _Capped:
    """A file that refuses to give more than `allowed` bytes in all."""

    def __init__(self, file: IO[bytes], allowed: float) -> None:
        self._file, self._given, self.allowed = file, 0, allowed

    def read(self, size: int = -1) -> bytes:
        if self._given + size > self.allowed:
            raise UnreadableError(
                f"its list of files is too long: the limit is {MOST_MEMBERS:,} files with names of usual length. "
                "If that is right, unpack it first."
            )
        self._given += len(block := read_packed(self._file, size))
        return block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def members_of(path: Path) -> list[Member]:
    """The files in an archive, which is checked against the limits. Nothing is written."""
    with _opened(path) as (members, _):
        found = list(members)
    if repeated := [name for name, count in Counter(member.name for member in found).items() if count > 1]:
        raise UnreadableError(f"it holds more than one file named {repeated[0]}.")
    return found


def unpack(path: Path, name: str, target_of: Callable[[str], Path | None]) -> None:
    """Write a member to its target. Where finding it is costly, others that have a target are written too."""
    with _opened(path) as (members, is_zip):
        if is_zip:
            every = list(members)
            place = next((index for index, member in enumerate(every) if member.name == name), len(every))
            members = iter(every[place : place + 1 + len(every) // _MOST_ZIP_PASSES])
        for member in members:
            if member.open and (target := target_of(member.name)) and not target.exists():
                try:
                    _write(member.open, target)
                except (UnreadableError, *_FAULTS):
                    if member.name == name or not is_zip:
                        raise


def _write(open_member: Callable[[], IO[bytes]], target: Path) -> None:
    """The libraries give no more bytes than a member declares, so the limit on those sizes holds here."""
    draft = target.with_suffix(".draft")
    with open_member() as packed, draft.open("wb") as plain:
        while block := read_packed(packed, BLOCK):
            plain.write(block)
    draft.rename(target)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Iterator[Member], bool]]:
    """The members, and whether the archive is a zip."""
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")):
                with opened_zip(file) as archive:
                    yield _within_limits(map(partial(_zip_member, archive), archive.infolist()), path), True
            else:
                with unpacking(file) as stream:
                    yield _within_limits(_tar_members(stream), path), False
    except _FAULTS as error:
        raise damaged(str(error)[:200] or "it ends too early") from None


def _within_limits(entries: Iterator[Member], path: Path) -> Iterator[Member]:
    """The entries that are no folders."""
    packed, total = path.stat().st_size, 0
    for count, entry in enumerate(entries, 1):
        if count > MOST_MEMBERS:
            raise UnreadableError(
                f"it holds over {MOST_MEMBERS:,} files, which is the limit. If that is right, unpack it first."
            )
        check_unpacked(total := total + max(entry.size, 0), packed)
        if entry.name:
            yield entry


def opened_zip(file: IO[bytes]) -> zipfile.ZipFile:
    capped = _Capped(file, _MOST_DIRECTORY_BYTES)
    archive = zipfile.ZipFile(cast(IO[bytes], capped))
    if any(info.header_offset < 0 for info in archive.infolist()):
        raise damaged("its directory points outside it")
    capped.allowed = math.inf
    return archive


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Member:
    def open_member() -> IO[bytes]:
        if info.flag_bits & 1:
            raise UnreadableError("it is encrypted. Unpack it first.")
        # With its other methods, the library unpacks any amount into memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            method = zipfile.compressor_names.get(info.compress_type, "an unknown method")  # type: ignore[attr-defined]
            raise UnreadableError(f"it is packed with {method}, and in a zip only deflate is read. Unpack it first.")
        return archive.open(info)

    # Some programs put backslashes between folders. After a byte beyond ASCII, one may be half of a Japanese letter.
    name = re.sub(r"(?<![^\0-\x7f])\\", "/", info.filename)
    is_link = stat.S_ISLNK(info.external_attr >> 16)
    return Member("" if name.endswith("/") else _plain(name), info.file_size, None if is_link else open_member)


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    capped = _Capped(stream, _MOST_HEADER_BYTES)
    options: dict[str, Any] = {"bufsize": _TAR_BUFFER, "encoding": "utf-8", "errors": "backslashreplace"}
    with tarfile.open(fileobj=cast(IO[bytes], capped), mode="r|", **options) as archive:
        for info in archive:
            capped.allowed = archive.offset + _MOST_HEADER_BYTES
            content = partial(archive.extractfile, info) if info.isfile() else None
            yield Member("" if info.isdir() else _plain(info.name), info.size, cast(Any, content))
        # The library takes a damaged or missing header for the end. At the true end only zeros follow.
        capped.allowed = math.inf
        rest = cast(IO[bytes], archive.fileobj).read(16 * BLOCK)
        if not rest or rest.strip(b"\0"):
            raise damaged("the mark of its end is missing")


def _plain(name: str) -> str:
    return "/".join(piece for piece in name.split("/") if piece not in ("", ".", ".."))
