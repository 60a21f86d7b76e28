"""Serves fakesnow on the loopback port given, with its departures from Snowflake mended where the tests meet them."""

import asyncio
import sys

import pyarrow as pa
import uvicorn
from fakesnow import arrow, info_schema, transforms
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app as fakesnow
from fakesnow.server import shared_fs
from sqlglot import exp

BITWISE = (exp.BitwiseAnd, exp.BitwiseNot, exp.BitwiseLeftShift, exp.BitwiseRightShift)
MD5_HALVES = {exp.MD5NumberUpper64: "md5_number_upper", exp.MD5NumberLower64: "md5_number_lower"}

one_at_a_time = asyncio.Lock()
as_struct, to_timestamp = arrow.timestamp_to_sf_struct, transforms.to_timestamp
text_lengths_sql = info_schema.insert_text_lengths_sql
execute = FakeSnowflakeCursor.execute


def with_one_role(cursor, command, *arguments, **options):
    """fakesnow has no roles or grants, so one role owns everything."""
    if command.startswith("SHOW GRANTS ON"):
        command = "SELECT '' a, 'OWNERSHIP' b, 'TABLE' c, '' d, 'ROLE' e, 'SYSADMIN' f"
    return execute(cursor, command.replace("CURRENT_ROLE()", "'SYSADMIN'"), *arguments, **options)


def as_struct_or_null(timestamps):
    """fakesnow sends a NULL timestamp as 1970-01-01."""
    struct = as_struct(timestamps)
    return pa.StructArray.from_arrays(struct.flatten(), fields=list(struct.type), mask=struct.field(0).is_null())


def mended(node):
    """fakesnow loses the nesting of bit functions, and the TRY of a cast to a timestamp. It lacks MD5's halves."""
    if type(node) in MD5_HALVES:
        return exp.Anonymous(this=MD5_HALVES[type(node)], expressions=[node.this])
    if isinstance(node, exp.Binary | exp.BitwiseNot):
        for side in {"this", "expression"} & node.args.keys():
            if isinstance(node, BITWISE) or isinstance(node.args[side], BITWISE):
                node.set(side, exp.Paren(this=node.args[side]))
    return node if isinstance(node, exp.TryCast) else to_timestamp(node)


def escaped_lengths_sql(catalog, schema, table, lengths):
    """fakesnow writes columns' names into its own catalogue without escaping their quotes."""
    return text_lengths_sql(catalog, schema, table, [(name.replace("'", "''"), size) for name, size in lengths])


async def app(scope, receive, send):
    """A fakesnow session cannot take two statements at once, as Snowflake's can."""

    async def answer(message):
        # The driver would retry for ever what fakesnow reports as a failure of the service.
        await send({**message, "status": 200} if message.get("status") == 500 else message)

    async with one_at_a_time:
        await fakesnow(scope, receive, answer)


arrow.timestamp_to_sf_struct = as_struct_or_null
FakeSnowflakeCursor.execute = with_one_role
info_schema.insert_text_lengths_sql = escaped_lengths_sql
transforms.to_timestamp = mended
transforms.numeric_agg_implicit_cast = lambda node: node  # it would add integers up as floats
transforms.trim_cast_varchar = lambda node: node  # it would forget which characters to trim
shared_fs.duck_conn.execute("SET autoinstall_known_extensions = false; SET threads = 1")
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off", access_log=False)
