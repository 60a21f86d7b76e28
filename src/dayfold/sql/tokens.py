"""A user's SQL without its comments and white space. The tokens are only compared, and never run."""

from sqlglot import TokenType, tokenize
from sqlglot.errors import TokenError

from dayfold.sql.dialect import Dialect


def sql_tokens(text: str, dialect: Dialect) -> list[str]:
    """What is a comment or a string differs between engines. Text that cannot be split is one token."""
    try:
        tokens = tokenize(text, read=dialect.grammar)
    except TokenError:
        return [text]
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    return [f"{token.token_type.name} {token.text}" for token in tokens]
