"""The forms that a value written as text can take, told apart in SQL, and the plain spelling of each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dayfold.engines.duckdb import DuckDB
from dayfold.model.days import DATE_ORDERS
from dayfold.sources.dates import MONTH_NAME
from dayfold.sql import verbatim

NESTED_SAMPLE = "\ufdd2"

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

# In the order of trying. `1.234` and `1,234` have forms of their own, as either mark may be the decimal one.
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
NUMBER_FORMS = frozenset({"whole", *_NUMBERS})


class ValuePattern(NamedTuple):
    name: str
    example: str = ""  # of a number: one with as many digits on each side of its mark
    untidy: bool = False  # with spaces around it, full-width digits or a typographic minus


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


def form_of(text: str) -> str:
    """SQL for the name of a value's form. The commonest come first, and cost least.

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


def survey(bench: DuckDB, rows: str, samples: Sequence[str]) -> list[dict[ValuePattern, int]]:
    """For each of `samples`, the forms that it takes in `rows`, each with the dumps in which it does."""
    if not samples:
        return []
    numbers = ", ".join(f"'{name}'" for name in sorted(NUMBER_FORMS))
    query = f"""
        with cells as (
            select unnest([{", ".join(samples)}]) as cell, unnest({list(range(len(samples)))}) as place, dump_mask
            from {rows}
        ), trimmed as (
            select place, dump_mask,
                prefix(cell, ' ') or suffix(cell, ' ') or cell >= '−' and regexp_matches(cell, '^[−－０-９]') as untidy,
                if(untidy, {tidied("cell")}, cell) as t
            from cells where cell is not null
        ), formed as (select *, {form_of("t")} as form from trimmed)
        select place, form, untidy,
            case when form = 'text' then null when form = 'whole' then strlen(t) * 2 + prefix(t, '-')::int
                when form in ({numbers})
                then strlen(t) * 2 + (t < '.')::int + 4096 * (strpos(t, '.') + 4096::bigint * strpos(t, ','))
            end as shape,
            if(suffix(form, 'power'), regexp_extract(t, '[eE].*'), null) as power,
            any_value(t), bit_or(dump_mask)
        from formed group by all"""
    found: list[dict[ValuePattern, int]] = [defaultdict(int) for _ in samples]
    for place, form, untidy, _, _, example, bits in bench.fetch(verbatim(query)):
        found[place][ValuePattern(form, example if form in NUMBER_FORMS else "", untidy)] |= bits
    return found
