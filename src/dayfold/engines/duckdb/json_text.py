"""DuckDB SQL that gives equal JSON values equal text, and rounds no number in them."""

JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_LONG_NUMBER = r"-?[0-9.]{16,}(?:[eE][-+]?[0-9]+)?|-?[0-9.]+[eE][-+]?[0-9]{3,}"
# Unicode keeps these two for a program's own use.
SHIELD_OPEN, _SHIELD_CLOSE = '"\ufdd0', '\ufdd1"'


def shielded(text: str) -> str:
    """JSON with its long numbers made marked strings, as the parser would round them."""
    marked = f"regexp_replace({text}, '({JSON_STRING})|({_LONG_NUMBER})', '\\1{SHIELD_OPEN}\\2{_SHIELD_CLOSE}', 'g')"
    return (
        f"if(regexp_matches({text}, '{_LONG_NUMBER}'), replace({marked}, '{SHIELD_OPEN}{_SHIELD_CLOSE}', ''), {text})"
    )


def unshielded(text: str) -> str:
    return f"replace(replace({text}, '{SHIELD_OPEN}', ''), '{_SHIELD_CLOSE}', '')"


def normalized(text: str) -> str:
    return unshielded(f"regexp_replace(json_normalize({text}), '({JSON_STRING})|[.]0\\b', '\\1', 'g')")


def canonical(value: str) -> str:
    """SQL for JSON text with sorted keys, no spaces, and 1 for 1.0."""
    return normalized(shielded(f"cast({value} as varchar)"))
