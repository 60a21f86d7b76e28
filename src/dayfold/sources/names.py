"""What the name of a file or a folder tells: whether it may be data, and whether it is an archive."""

import re
from functools import lru_cache

ARCHIVE_ENDING = r"(?i:\.(?:zip|tgz|tbz2?|txz|tar(?:\.(?:gz|bz2|xz|zst))?))"

_ARCHIVE = re.compile(rf"{ARCHIVE_ENDING}\Z")
_NO_DATA = re.compile(
    r"^[.~]|^_(?!.*[0-9]{6}.*\.)|~$|\$folder\$$|:Zone\.Identifier$"
    r"|^(readme|licen[cs]e|changelog)\b|^(success|done|ready|manifest|thumbs|desktop)(\.\w+)?$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|inprogress|_copying_|swp|bak|lock|crc|md5|sha\d*|sig|manifest"
    r"|done|ok|ready|success|flag|flg|trg|ctl|md|rst|log|pdf|png|jpe?g|html?|docx?|py|sh|sql|ya?ml|toml|duckdb|wal)$"
    # These are the control files of exports from DynamoDB, Redshift, RDS, Athena and S3 inventories.
    r"|^manifest-(files|summary)\.(json|checksum)$|manifest$|^export_(tables_)?info_.*\.json$|\.csv\.metadata$",
    re.I,
)
_NO_DATA_FOLDER = re.compile(r"(^|/)(\.|_(?![^/]*(=|[0-9]{6})))[^/]*$")


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


# Many series have the same days, and the same names in them.
@lru_cache(4_096)
def may_be_data(file: str) -> bool:
    return not _NO_DATA.search(file)


def may_hold_data(folder: str) -> bool:
    return folder.isdigit() or not _NO_DATA_FOLDER.search(folder)


def member_may_be_data(name: str) -> bool:
    *folders, file = name.split("/")
    return may_be_data(file) and all(map(may_hold_data, folders))


def has_data_suffix(name: str) -> bool:
    from dayfold.readers.formats import FORMATS  # this loads DuckDB, which most listings do not need

    suffixes = "|".join(re.escape(suffix) for format_ in FORMATS for suffix in format_.suffixes)
    return bool(re.search(rf"\.({suffixes})(\.(gz|gzip|zst|zstd|bz2|xz|zip))?$", name, re.I))
