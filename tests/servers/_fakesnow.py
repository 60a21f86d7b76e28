"""Serves fakesnow on the loopback port given."""

import asyncio
import sys

import pyarrow as pa
import uvicorn
from fakesnow import arrow
from fakesnow.server import app as fakesnow
from fakesnow.server import shared_fs

one_at_a_time = asyncio.Lock()
as_struct = arrow.timestamp_to_sf_struct


def as_struct_or_null(timestamps):
    """fakesnow sends a NULL timestamp as 1970-01-01."""
    struct = as_struct(timestamps)
    return pa.StructArray.from_arrays(struct.flatten(), fields=list(struct.type), mask=struct.field(0).is_null())


async def app(scope, receive, send):
    """A fakesnow session cannot take two statements at once, as Snowflake's can."""

    async def answer(message):
        # The driver would retry for ever what fakesnow reports as a failure of the service.
        await send({**message, "status": 200} if message.get("status") == 500 else message)

    async with one_at_a_time:
        await fakesnow(scope, receive, answer)


arrow.timestamp_to_sf_struct = as_struct_or_null
shared_fs.duck_conn.execute("SET autoinstall_known_extensions = false; SET threads = 1")
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off", access_log=False)
