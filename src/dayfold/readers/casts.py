"""SQL for the local DuckDB that tells the pattern of a text value, casts it, and finds the values that do not fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dayfold.engines import Engine
from dayfold.engines.duckdb.dialect import DuckDBDialect
from dayfold.engines.duckdb.json_text import canonical
from dayfold.model import types
from dayfold.model.days import DATE_ORDERS
from dayfold.model.types import INSTANTS, NUMBERS, Kind, Type
from dayfold.readers.base import MONTH_NAME
from dayfold.sql import verbatim

DIALECT = DuckDBDialect()
NESTED_SAMPLE = "\ufdd2"  # stands for any nested JSON value when types are inferred

_WHOLE = "(?:0|[1-9][0-9]*)"
_THOUSANDS = "-?[1-9][0-9]{0,2}"
_SPACES = " \u00a0\u202f"
_ZONE = " ?(Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)"
_SECONDS = ":[0-5][0-9](?:[.][0-9]{1,6}0*)?"
_CLOCK = f"(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?:{_SECONDS})?"
_TIME_PART = f"(?:(?:T|,? +){_CLOCK}(?: ?[AaPp][Mm])?(?:{_ZONE})?)?"
_N = "[0-9]{1,2}"
_YEAR_FIRST = f"[0-9]{{4}}(?:-{_N}-{_N}|/{_N}/{_N}|[.]{_N}[.]{_N}|年{_N}月{_N}日)"
_NAMED = f"(?:{_N}[- ]{MONTH_NAME}[- ]|{MONTH_NAME} {_N},? )[0-9]{{4}}"
_YEAR_LAST = f"{_N}(?:/{_N}/|-{_N}-|[.]{_N}[.])[0-9]{{4}}"
_SHORT_YEAR = f"{_N}(?:/{_N}/|-{_N}-|[.]{_N}[.]){_N}"

# In the order of trying. `1.234` and `1,234` have patterns of their own, as either mark may be the decimal one.
_NUMBERS = {
    "point?": f"{_THOUSANDS}[.][0-9]{{3}}",
    "point": f"[-+]?{_WHOLE}?[.][0-9]+",
    "long": "-?[1-9][0-9]*",
    "comma?": f"{_THOUSANDS},[0-9]{{3}}",
    "comma": f"(?:[-+]?{_WHOLE}|{_THOUSANDS}(?:[.{_SPACES}][0-9]{{3}})+),[0-9]+",
    "spaced": f"{_THOUSANDS}(?:[{_SPACES[1:]}][0-9]{{3}})+",
    "point grouped": f"{_THOUSANDS}(?:[,{_SPACES[1:]}][0-9]{{3}})+(?:[.][0-9]+)?",
    "comma grouped": f"{_THOUSANDS}(?:[.][0-9]{{3}})+",
    "point power": f"-0|-?(?:{_WHOLE}[.][0-9]+[eE][-+]?|{_WHOLE}[eE][-+]|[1-9]e)[0-9]{{1,3}}",
    "comma power": f"-?{_WHOLE},[0-9]+[eE][-+]?[0-9]{{1,3}}",
}
NUMBER_PATTERNS = frozenset({"whole", *_NUMBERS})


_BOOLEANS = "('true', 'false', 't', 'f', 'yes', 'no', 'y', 'n', '1', '0')"
_NUMBER = "[-+]?(?:[0-9]+[.]?[0-9]*|[.][0-9]+)(?:[eE][-+]?[0-9]{1,3})?"


class ValuePattern(NamedTuple):
    name: str
    example: str = ""  # of a number: one with as many digits on each side of its mark
    untidy: bool = False  # with spaces around it, full-width digits or a typographic minus


@dataclass(frozen=True)
class ParseRule:
    """How a column of text is cast to its type."""

    type: Type
    mark: str | None = None  # the decimal mark, unless a plain cast reads the numbers
    order: str | None = None  # of day, month and year, unless a plain cast reads the dates
    untidy: bool = False


def matches(text: str, regex: str) -> str:
    return f"regexp_full_match({text}, '{regex}')"


def tidied(text: str) -> str:
    return f"trim(translate({text}, '０１２３４５６７８９．，－−', '0123456789.,--'), ' ')"


def plain_number(text: str, mark: str) -> str:
    """SQL for a number with a point for its mark and nothing between its thousands."""
    if mark == ".":
        return f"regexp_replace({text}, '[,{_SPACES}]', '', 'g')"
    return f"replace(regexp_replace({text}, '[.{_SPACES}]', '', 'g'), ',', '.')"


def day_of(text: str, order: str) -> str:
    """SQL for the date that a value starts with, or NULL. `order` settles those that do not start with a year."""
    day = f"regexp_replace({text}, '^(\\w+)\\W+(\\w+)\\W+([0-9]+).*', '\\1-\\2-\\3')"
    short = "-".join(f"%{letter}" for letter in order)
    return (
        f"cast(case when regexp_matches({text}, '^[0-9]{{4}}') then try_strptime({day}, '%Y-%m-%d') "
        f"else try_strptime({day}, ['{short}', {_long_year(order)}'%d-%b-%Y', '%d-%B-%Y', '%b-%d-%Y', '%B-%d-%Y']) "
        "end as date)"
    )


def _long_year(order: str) -> str:
    return {"dmy": "'%d-%m-%Y', ", "mdy": "'%m-%d-%Y', "}.get(order, "")


def moment_of(text: str, order: str) -> str:
    """SQL for a date or time as a TIMESTAMP, in UTC if it has a zone."""
    clock = f"cast(coalesce(nullif(regexp_extract({text}, '{_CLOCK}'), ''), '0:00') as time)"
    half_day = (
        f"case when {text} ilike '%pm%' and hour({clock}) < 12 then 12 "
        f"when {text} ilike '%am%' and hour({clock}) = 12 then -12 else 0 end"
    )
    zone = f"replace(regexp_extract({text}, ':[0-9.]+(?: ?[AaPp][Mm])?{_ZONE}$', 1), ':', '')"
    offset = f"coalesce(try_cast(rpad({zone}, 5, '0') as integer), 0)"
    shift = f"to_minutes({half_day} * 60 - {offset} // 100 * 60 - {offset} % 100)"
    return f"({day_of(text, order)} + {clock} + {shift})"


def pattern_of(text: str) -> str:
    """SQL for the name of a value's pattern. The commonest come first, and cost least.

    A date or time is named by its kind and then by the orders of day and month that can read it.
    """
    kind = (
        f"case when not contains({text}, ':') then 'date' "
        f"when regexp_matches({text}, ':.*{_ZONE}$') then 'timestamptz' else 'timestamp' end"
    )
    dmy, mdy, ymd = (day_of(text, order) for order in DATE_ORDERS)
    orders = f"concat(if({dmy} is null, '', ' dmy'), if({mdy} is null, '', ' mdy'))"
    number = {name: f"when {matches(text, regex)} then '{name}'" for name, regex in _NUMBERS.items()}
    sure = matches(text, f"(?:{_YEAR_FIRST}|{_NAMED}){_TIME_PART}")
    return f"""case
        when {text} >= ':' then case
            when {text} in ('true', 'false') then 'boolean'
            when strlen({text}) in (4, 5) and lower({text}) in ('true', 'false') then 'boolean cased'
            when {text} = '{NESTED_SAMPLE}' then 'json'
            when strlen({text}) > 9 and {text} < 'T' and {matches(text, _NAMED + _TIME_PART)} and {ymd} is not null
                then {kind} || ' any'
            else 'text' end
        when {matches(text, "0|-?[1-9][0-9]{0,17}")} then 'whole'
        when strlen({text}) = 10 and {text} like '____-__-__' and {matches(text, "[0-9-]+")}
            and try_cast({text} as date) >= date '0001-01-01' then 'date iso'
        when {matches(text, f"[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}[ T](?:[01][0-9]|2[0-3]):[0-5][0-9]{_SECONDS}")}
            then if(try_cast({text} as timestamp) is null, 'text', 'timestamp iso')
        {number.pop("point?")} {number.pop("point")}
        when {matches(text, "-?[1-9][0-9]{18}")} and try_cast({text} as bigint) is not null then 'whole'
        {" ".join(number.values())}
        when {sure} then if({ymd} >= date '0001-01-01', {kind} || ' any', 'text')
        when {matches(text, _YEAR_LAST + _TIME_PART)} then {kind} || case
            when {dmy} = {mdy} then ' any_last' when regexp_matches({text}, '^[0-9]+[.]') and {dmy} is not null
            then ' dotted' || {orders} else {orders} end
        when {matches(text, _SHORT_YEAR + _TIME_PART)}
            then {kind} || ' short' || {orders} || if({ymd} is null, '', ' ymd')
        when {matches(text, f"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]{_SECONDS}")} then 'time'
        when {matches(text, "0[0-9]+")} then 'leading zeros'
        else 'text' end"""


def find_patterns(local: Engine, rows: str, samples: Sequence[str]) -> list[dict[ValuePattern, int]]:
    """For each of `samples`, the patterns that it takes in `rows`, each with the dumps in which it does."""
    if not samples:
        return []
    numbers = ", ".join(f"'{name}'" for name in sorted(NUMBER_PATTERNS))
    query = f"""
        with cells as (
            select unnest([{", ".join(samples)}]) as cell, unnest({list(range(len(samples)))}) as place, dump_mask
            from {rows}
        ), trimmed as (
            select place, dump_mask,
                prefix(cell, ' ') or suffix(cell, ' ') or cell >= '−' and regexp_matches(cell, '^[−－０-９]') as untidy,
                if(untidy, {tidied("cell")}, cell) as t
            from cells where cell is not null
        ), classified as (select *, {pattern_of("t")} as pattern from trimmed)
        select place, pattern, untidy,
            case when pattern = 'text' then null when pattern = 'whole' then strlen(t) * 2 + prefix(t, '-')::int
                when pattern in ({numbers})
                then strlen(t) * 2 + (t < '.')::int + 4096 * (strpos(t, '.') + 4096::bigint * strpos(t, ','))
            end as shape,
            if(suffix(pattern, 'power'), regexp_extract(t, '[eE].*'), null) as power,
            any_value(t), bit_or(dump_mask)
        from classified group by all"""
    found: list[dict[ValuePattern, int]] = [defaultdict(int) for _ in samples]
    for place, pattern, untidy, _, _, example, bits in local.fetch(verbatim(query)):
        found[place][ValuePattern(pattern, example if pattern in NUMBER_PATTERNS else "", untidy)] |= bits
    return found


def null(type_: Type) -> str:
    return DIALECT.convert("NULL", types.NULL, type_)


def converted(value: str, old: Type, new: Type) -> str:
    """A typed value as a type at least as wide."""
    if old.kind is Kind.DECIMAL and new.kind is Kind.FLOAT:
        value = f"cast({value} as varchar)"  # the direct cast can miss the nearest float
    return DIALECT.convert(value, old, new)


def parsed(text: str, rule: ParseRule, wanted: Type) -> str:
    """Text as `wanted`, which is the type of `rule` or a wider one."""
    own = rule.type
    if own.kind is Kind.NULL:
        return DIALECT.convert(text, own, wanted)
    if wanted.kind is Kind.TEXT:
        return plain_number(text, ",") if rule.mark == "," else text
    text = _plain(text, rule)
    if own.kind is Kind.JSON:
        text = canonical(text)
    elif own.kind is Kind.BOOLEAN:
        text = f"lower({text}) in ('true', 't', 'yes', 'y', '1')"
    return f"cast({text} as {DIALECT.type_name(wanted)})"


def _plain(text: str, rule: ParseRule) -> str:
    if rule.untidy:
        text = tidied(text)
    if rule.mark:
        return plain_number(text, rule.mark)
    return moment_of(_dashed(text), rule.order) if rule.order else text


def _dashed(text: str) -> str:
    return f"regexp_replace({text}, '^([0-9]{{4}})([0-9]{{2}})([0-9]{{2}})$', '\\1-\\2-\\3')"


def fits(text: str, rule: ParseRule) -> str:
    """SQL that is true where text is a value of its declared type, with nothing rounded or cut off."""
    type_, trimmed, plain = rule.type, tidied(text), _plain(text, rule)
    if type_.kind in NUMBERS:
        return _number_fits(trimmed, plain, rule)
    if type_.kind in INSTANTS:
        whole = f"{plain} = cast({plain} as date)" if type_.kind is Kind.DATE else f"{plain} is not null"
        return f"if(regexp_matches({pattern_of(_dashed(trimmed))}, '^date|^timestamp'), {whole}, false)"
    return {
        Kind.BOOLEAN: f"lower({trimmed}) in {_BOOLEANS}",
        Kind.TIME: matches(trimmed, "([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6}0*)?)?"),
        Kind.JSON: f"json_valid({text})",
    }.get(type_.kind, "true")


def _number_fits(text: str, plain: str, rule: ParseRule) -> str:
    type_ = rule.type
    other = "comma" if rule.mark == "." else "point"
    patterns = ", ".join(f"'{name}'" for name in sorted(NUMBER_PATTERNS) if "?" in name or not name.startswith(other))
    unmarked = matches(text, _NUMBER.replace("[.]", f"[{rule.mark}]"))
    is_number = f"if({unmarked}, true, {pattern_of(text)} in ({patterns}))"
    if type_.kind is Kind.FLOAT:
        return f"lower({text}) in ('nan', 'inf', '-inf', 'infinity', '-infinity') or {is_number} and {is_float(plain)}"
    exact = f"try_cast({plain} as {type_ if type_.kind is Kind.DECIMAL else 'bigint'})"
    return f"{is_number} and {exact} is not null and {_figures(plain)} = {_figures(f'cast({exact} as varchar)')}"


def _figures(number: str) -> str:
    """The significant digits of a number written plainly. Rounding always changes them."""
    return f"trim(regexp_replace({number}, '[-+.]|[eE].*', '', 'g'), '0')"


def is_float(number: str) -> str:
    """SQL that is true where a float gives a plainly written number back."""
    value = f"try_cast({number} as double)"
    spellings = ", ".join(_figures(text) for text in (f"cast({value} as varchar)", f"printf('%.17g', {value})"))
    return f"(isfinite({value}) and {_figures(number)} in ({spellings}))"


def is_no_float(text: str, mark: str | None) -> str:
    """SQL that is true where text is a number that a float would round. Short ones are passed over quickly."""
    number = plain_number(tidied(text), mark or ".")
    is_long = f"strlen({text}) > {types.FLOAT_DIGITS} or contains(lower({text}), 'e')"
    return f"case when {is_long} then not {is_float(number)} end"
