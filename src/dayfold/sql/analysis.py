"""The syntax of a user's script, and the tables and columns that it names. Whatever is in doubt passes."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import ParseError, TokenError, TokenType, exp
from sqlglot.dialects.dialect import Dialect as Grammar
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.tokenizer_core import Token

from dayfold.model.names import TableName, did_you_mean, name_key
from dayfold.sql.dialect import Dialect

Columns = frozenset[str] | None  # by `name_key`; None where they are not known


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUERIES = _words("select with from values table ( pivot unpivot pivot_wider pivot_longer summarize describe show")
_PARSED = _words("select with ( insert update delete merge")  # SQLGlot knows only a part of the other statements
_STATEMENTS = _QUERIES | _PARSED
_STATEMENTS |= _words(
    "abort add alter analyse analyze assert attach begin cache call checkpoint clear close cluster comment commit "
    "convert copy create deallocate desc detach discard do drop end execute explain export fetch force fsck generate "
    "get grant import install list listen load lock ls move msck notify optimize pragma prepare put raise reassign "
    "refresh reindex release remove reorg repair replace reset restore return revoke rm rollback savepoint security "
    "set start truncate uncache undrop unlisten unset use vacuum"
)
_BLOCKS = _words("declare begin if loop while repeat for case")
# SQLGlot takes these for columns in some places: parts of dates, and values that an engine provides.
_BUILT_IN = re.compile(
    r"(iso|nano|micro|milli)?(year|quarter|month|week|day|hour|minute|second)s?|dayof\w+|(mon|tues|wednes|thurs|fri"
    r"|satur|sun)day|date|time|epoch\w*|do[wy]|y+|m+|d+|hh?|mi|ss?|ms|wk|qtr|current_\w+|(session_|system_)?user"
    r"|local(time|timestamp)|sys(date|timestamp)|rowid|rownum|level|ctid|[xc]m(in|ax)|tableoid|_partition(time|date)"
    r"|_table_suffix|_metadata|all|default|nfk?[cd]|.*\$.*|dayfold_unset_\w+"
)
# These bring columns that are not those of their sources.
_RESHAPING = (exp.Pivot, exp.MatchRecognize, exp.Connect, exp.Lateral, exp.Columns)


@dataclass(frozen=True)
class SqlFault:
    line: int
    word: str  # the text at fault
    why: str


class UserStatement:
    def __init__(self, grammar: Grammar, tokens: list[Token], script: str) -> None:
        self._grammar, self._tokens, self._script = grammar, tokens, script
        self.line, self.first_word = tokens[0].line, tokens[0].text.lower().partition(" ")[0]

    @property
    def is_query(self) -> bool:
        return self.first_word in _QUERIES

    @property
    def is_block(self) -> bool:
        """Whether procedural code starts here, in which a semicolon need not end a statement."""
        words = [token.text.lower() for token in self._tokens[:2]]
        is_transaction = words in (["begin"], ["begin", "transaction"], ["begin", "work"])
        has_body = self.first_word == "create" and any(t.token_type is TokenType.BEGIN for t in self._tokens)
        return has_body or words[1:] == [":"] or (self.first_word in _BLOCKS and not is_transaction)

    @cached_property
    def _parsed(self) -> exp.Expr | SqlFault | None:
        if self.first_word not in _STATEMENTS:
            hint = did_you_mean(self.first_word, _STATEMENTS)
            return SqlFault(self.line, self.first_word, f'no statement starts with "{self._tokens[0].text}".{hint}')
        if self.first_word not in _PARSED and self.first_word != "from":
            return None
        logger = logging.getLogger("sqlglot")
        logger.addFilter(_silence)
        try:
            return self._grammar.parser().parse(self._tokens, self._script)[0]
        except ParseError as error:
            facts = error.errors[0] if error.errors else {}
            word = facts.get("highlight") or ""
            said = facts.get("description") or ""
            hint = f" {said}." if said.startswith("Expect") and "<" not in said else ""  # others show its classes
            return SqlFault(facts.get("line") or self.line, word, f'syntax error near "{word}".{hint}')
        except RecursionError:
            return None
        finally:
            logger.removeFilter(_silence)

    @property
    def fault(self) -> SqlFault | None:
        return self._parsed if isinstance(self._parsed, SqlFault) else None

    @cached_property
    def scopes(self) -> list[Scope]:
        """Each query in it, the outermost last."""
        try:
            return traverse_scope(self._parsed) if isinstance(self._parsed, exp.Expr) else []
        except OptimizeError:
            return []

    def tables(self) -> Iterator[tuple[TableName, int]]:
        """Those that its queries read, each with its line."""
        for scope in self.scopes:
            for table in scope.tables:
                if (name := _name_of(table)) and not _cte(scope, table):
                    yield name, table.this.meta.get("line", self.line)

    @property
    def tree(self) -> exp.Expr | None:
        return self._parsed if isinstance(self._parsed, exp.Expr) else None


def _silence(_: logging.LogRecord) -> bool:
    return False


def statements_in(script: str, dialect: Dialect) -> list[UserStatement] | SqlFault:
    grammar = Grammar.get_or_raise(dialect.grammar)
    tokenizer = grammar.tokenizer()
    try:
        tokens = tokenizer.tokenize(script)
    except TokenError:
        line = tokenizer.tokens[-1].line if tokenizer.tokens else 1
        return SqlFault(line, "", "a quote or a comment is not closed.")
    groups: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type is TokenType.SEMICOLON:
            groups.append([])
        else:
            groups[-1].append(token)
    return [UserStatement(grammar, group, script) for group in groups if group]


class ColumnCheck:
    """The columns of one statement. `other_names` may qualify a column, besides the names in the statement."""

    def __init__(
        self, statement: UserStatement, columns_of: Callable[[TableName], Columns], other_names: Collection[str]
    ) -> None:
        self._statement, self._columns_of, self._other_names = statement, columns_of, other_names
        self._outputs: dict[int, Columns] = {}
        tree = statement.tree
        self._scopes = statement.scopes if tree and not tree.find(*_RESHAPING) else []

    @property
    def output(self) -> Columns:
        is_query = self._scopes and self._scopes[-1].expression is self._statement.tree
        return self._output(self._scopes[-1]) if is_query else None

    def faults(self) -> Iterator[SqlFault]:
        by_query = {id(scope.expression): scope for scope in self._scopes}
        for column in self._statement.tree.find_all(exp.Column) if self._statement.tree and by_query else ():
            around = list(_queries_around(column))
            if around and all(isinstance(query, exp.Select) and id(query) in by_query for query in around[:1]):
                sources = [self._sources(by_query[id(query)]) if id(query) in by_query else None for query in around]
                if fault := self._fault(column, sources):
                    yield fault

    def _fault(self, column: exp.Column, levels: list[dict[str, Columns] | None]) -> SqlFault | None:
        """`levels` has the sources of the column's query, and then those of each query around that."""
        parts = column.parts
        if column.is_star or not all(isinstance(part, exp.Identifier) for part in parts):
            return None
        first, line = name_key(parts[0].name), parts[0].meta.get("line", self._statement.line)
        if len(parts) > 1 and (owner := next((it for it in levels if it is None or first in it), None)):
            known, name = owner[first], parts[1].name
            is_record = any(first in (columns or ()) for columns in owner.values())
            if known is None or is_record or name_key(name) in known or _BUILT_IN.fullmatch(name_key(name)):
                return None
            return SqlFault(line, name, f"{parts[0].name} has no column {name}.{did_you_mean(name, known)}")
        every = [columns for level in levels for columns in (level.values() if level is not None else [None])]
        if None in every or first in self._defined or _BUILT_IN.fullmatch(first):
            return None
        visible = {name for columns in every for name in columns or ()}
        if first in visible:
            return None
        noun, name = "table" if len(parts) > 1 else "column", parts[0].name
        hint = did_you_mean(name, visible if len(parts) == 1 else levels[0] or ())
        return SqlFault(line, name, f"there is no {noun} {name} in what the query reads.{hint}")

    @cached_property
    def _defined(self) -> set[str]:
        """All names that the statement gives, such as aliases, tables and the parameters of lambdas."""
        tree, names = self._statement.tree, set(self._other_names)
        for word in tree.find_all(exp.Identifier) if tree else ():
            holder = word.parent
            is_parameter = holder and (
                (isinstance(holder.parent, exp.Kwarg | exp.PropertyEQ) and holder.arg_key == "this")
                or (isinstance(holder.parent, exp.Comprehension) and holder.arg_key in ("expression", "position"))
                or (isinstance(holder.parent, exp.JSONExtract) and holder.arg_key == "this")
            )
            if is_parameter or not isinstance(holder, exp.Column):
                names.add(name_key(word.name))
        return names

    def _sources(self, scope: Scope) -> dict[str, Columns]:
        query = scope.expression
        if not isinstance(query, exp.Select):
            return {}
        clauses = [query.args.get("from_"), *(query.args.get("joins") or ())]
        found: dict[str, Columns] = {}
        for number, source in enumerate(clause.this for clause in clauses if clause):
            name = name_key(source.alias_or_name)
            found[name if name and name not in found else f"#{number}"] = self._source(scope, source)
        return found

    def _source(self, scope: Scope, source: exp.Expr) -> Columns:
        if source.alias_column_names or source.args.get("joins"):
            return None
        if isinstance(source, exp.Subquery):
            inner = next((it for it in self._scopes if it.expression is source.this), None)
            return self._output(inner) if inner else None
        if not isinstance(source, exp.Table) or not (name := _name_of(source)):
            return None
        cte = _cte(scope, source)
        return self._output(cte) if cte else self._columns_of(name)

    def _output(self, scope: Scope) -> Columns:
        if id(scope) not in self._outputs:
            self._outputs[id(scope)] = None  # for a recursive query
            self._outputs[id(scope)] = self._selected(scope)
        return self._outputs[id(scope)]

    def _selected(self, scope: Scope) -> Columns:
        query, holder = scope.expression, scope.expression.parent
        if isinstance(holder, exp.CTE) and holder.alias_column_names:
            return None
        if isinstance(query, exp.SetOperation):
            first = next((it for it in self._scopes if it.expression is query.this), None)
            is_plain = not (query.args.get("by_name") or query.args.get("kind") or query.args.get("side"))
            return self._output(first) if first and is_plain else None
        if not isinstance(query, exp.Select) or query.args.get("kind") or scope not in self._scopes:
            return None
        parts = [self._named_by(scope, selected) for selected in query.expressions]
        return None if None in parts or not parts else frozenset(name for part in parts for name in part or ())

    def _named_by(self, scope: Scope, selected: exp.Expr) -> Columns:
        """An engine names an expression without an alias in its own way."""
        star = selected.this if isinstance(selected, exp.Column) else selected
        if not isinstance(star, exp.Star):
            is_named = isinstance(selected, exp.Alias | exp.Column)
            return frozenset([name_key(selected.output_name)]) if is_named else None
        sources = self._sources(scope)
        chosen = [sources.get(name_key(selected.table))] if isinstance(selected, exp.Column) else [*sources.values()]
        if None in chosen or star.args.get("rename"):
            return None
        left_out = {name_key(column.name) for column in star.args.get("except_") or () if len(chosen) == 1}
        return frozenset(name for columns in chosen for name in columns or ()) - left_out


def _queries_around(column: exp.Expr) -> Iterator[exp.Expr]:
    parent = column.parent
    while parent:
        if isinstance(parent, exp.Select | exp.SetOperation | exp.Update | exp.Delete | exp.Merge):
            yield parent
        parent = parent.parent


def _name_of(table: exp.Table) -> TableName | None:
    is_named = isinstance(table.this, exp.Identifier)
    return TableName(table.name, table.db or None, table.catalog or None) if is_named else None


def _cte(scope: Scope, table: exp.Table) -> Scope | None:
    found = (it for name, it in scope.cte_sources.items() if name_key(name) == name_key(table.name))
    return None if table.db else next((it for it in found if isinstance(it, Scope)), None)
