"""An MCP server on the official SDK: on stdio, or on HTTP given a port."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
read = server.tool(annotations=ToolAnnotations(read_only_hint=True))
basket = []


class Basket(BaseModel):
    items: list[str]
    pid: int


@server.tool()
def add(item: str) -> str:
    basket.append(item)
    return f"added {item}"


@server.tool()
def crash() -> str:
    os._exit(1)


@read
def show() -> Basket:
    return Basket(items=basket, pid=os.getpid())


@read
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@read
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@read
def photo() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@read
def fail() -> str:
    raise ToolError("out of stock")


@read
async def wait(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"


@read
async def count(context: Context) -> str:
    await context.report_progress(1, 2)
    await context.report_progress(2, 2, "Shelves done")
    await asyncio.sleep(0.1)
    return "done"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run(sys.argv[1], port=int(sys.argv[2]))
    else:
        server.run()
