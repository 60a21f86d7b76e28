"""A step's text without its comments and white space. The tokens are only compared, and never run."""

import hashlib

import jinja2
from sqlglot import TokenType, tokenize
from sqlglot.errors import TokenError

from dayfold.sql import Dialect


def sql_tokens(text: str, dialect: Dialect) -> list[str]:
    """What is a comment or a string differs between engines. Text that cannot be split is one token."""
    try:
        tokens = tokenize(text, read=dialect.grammar)
    except TokenError:
        return [text]
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    return [f"{token.token_type.name} {token.text}" for token in tokens]


def template_tokens(text: str, dialect: Dialect) -> list[str]:
    """The Jinja tags, and then the SQL with a word in the place of each tag. The call of `config` is left out."""
    tags, pieces = [], []
    code: list[str] = []
    for _, kind, value in jinja2.Environment().lex(text):
        if kind == "data":
            pieces.append(value)
        elif kind in ("variable_end", "block_end"):
            if code[:2] != ["config", "("]:
                tags.append(" ".join(code))
                pieces.append("tag" + hashlib.sha256(tags[-1].encode()).hexdigest())
            code = []
        elif kind != "whitespace" and not kind.startswith(("comment", "raw")) and not kind.endswith("_begin"):
            code.append(value)
    return [*tags, *sql_tokens("".join(pieces), dialect)]
