"""The far ends of two baselines, each run as a process of its own: a bare echo, and an MCP server."""

import socket
import sys

import msgpack


def receive(end: socket.socket) -> object:
    """One length-prefixed msgpack value, or None at the end."""
    size = int.from_bytes(end.recv(4, socket.MSG_WAITALL))
    return msgpack.unpackb(end.recv(size, socket.MSG_WAITALL)) if size else None


def send(end: socket.socket, value: object) -> None:
    """The other half of `receive`."""
    data = msgpack.packb(value)
    end.sendall(len(data).to_bytes(4) + data)


def serve_echo(descriptor: int) -> None:
    """Send back each value."""
    end = socket.socket(fileno=descriptor)
    while (value := receive(end)) is not None:
        send(end, value)


def serve_mcp() -> None:
    """Offer one tool over stdio, with the official SDK."""
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("echo", log_level="ERROR")

    @server.tool()
    async def echo(text: str) -> str:
        return text

    server.run()


if __name__ == "__main__":
    serve_mcp() if sys.argv[1] == "mcp" else serve_echo(int(sys.argv[1]))
