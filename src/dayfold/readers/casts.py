"""SQL that turns cells into typed values, and SQL that finds the values which would not survive it."""

from dayfold.model import types
from dayfold.model.types import CONTAINERS, INSTANTS, NUMBERS, Kind, Type
from dayfold.readers.forms import NUMBER_FORMS, form_of, matches, moment_of, plain_number, tidied
from dayfold.readers.inference import ParseRule
from dayfold.readers.json import canonical
from dayfold.readers.layouts import DIALECT

_BOOLEANS = "('true', 'false', 't', 'f', 'yes', 'no', 'y', 'n', '1', '0')"
_NUMBER = "[-+]?(?:[0-9]+[.]?[0-9]*|[.][0-9]+)(?:[eE][-+]?[0-9]{1,3})?"


def null(type_: Type) -> str:
    return DIALECT.convert("NULL", types.NULL, type_)


def converted(value: str, old: Type, new: Type) -> str:
    """A typed value as a type at least as wide."""
    if old.kind in CONTAINERS and new.kind in (Kind.JSON, Kind.TEXT):
        return DIALECT.convert(canonical(f"to_json({value})"), types.TEXT, new)
    if old.kind is Kind.DECIMAL and new.kind is Kind.FLOAT:
        value = f"cast({value} as varchar)"  # the direct cast can miss the nearest float
    return DIALECT.convert(value, old, new)


def parsed(text: str, spelling: ParseRule, wanted: Type) -> str:
    """Text as `wanted`, which is the type of `spelling` or a wider one."""
    own = spelling.type
    if own.kind is Kind.NULL:
        return DIALECT.convert(text, own, wanted)
    if wanted.kind is Kind.TEXT:
        return plain_number(text, ",") if spelling.mark == "," else text
    text = _plain(text, spelling)
    if own.kind is Kind.JSON:
        text = canonical(text)
    elif own.kind is Kind.BOOLEAN:
        text = f"lower({text}) in ('true', 't', 'yes', 'y', '1')"
    return f"cast({text} as {DIALECT.type_name(wanted)})"


def _plain(text: str, spelling: ParseRule) -> str:
    if spelling.untidy:
        text = tidied(text)
    if spelling.mark:
        return plain_number(text, spelling.mark)
    return moment_of(_dashed(text), spelling.order) if spelling.order else text


def _dashed(text: str) -> str:
    return f"regexp_replace({text}, '^([0-9]{{4}})([0-9]{{2}})([0-9]{{2}})$', '\\1-\\2-\\3')"


def fits(text: str, spelling: ParseRule) -> str:
    """SQL that is true where text is a value of its declared type, with nothing rounded or cut off."""
    type_, trimmed, plain = spelling.type, tidied(text), _plain(text, spelling)
    if type_.kind in NUMBERS:
        return _number_fits(trimmed, plain, spelling)
    if type_.kind in INSTANTS:
        whole = f"{plain} = cast({plain} as date)" if type_.kind is Kind.DATE else f"{plain} is not null"
        return f"if(regexp_matches({form_of(_dashed(trimmed))}, '^date|^timestamp'), {whole}, false)"
    return {
        Kind.BOOLEAN: f"lower({trimmed}) in {_BOOLEANS}",
        Kind.TIME: matches(trimmed, "([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6}0*)?)?"),
        Kind.JSON: f"json_valid({text})",
    }.get(type_.kind, "true")


def _number_fits(text: str, plain: str, spelling: ParseRule) -> str:
    type_ = spelling.type
    other = "comma" if spelling.mark == "." else "point"
    forms = ", ".join(f"'{name}'" for name in sorted(NUMBER_FORMS) if "?" in name or not name.startswith(other))
    unmarked = matches(text, _NUMBER.replace("[.]", f"[{spelling.mark}]"))
    is_number = f"if({unmarked}, true, {form_of(text)} in ({forms}))"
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
