"""Sends many WebSocket messages in one write. One at a time, sending a hit would cost half as much as finding it."""

from functools import lru_cache
from typing import Any

from starlette.websockets import WebSocket
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode

_FURTHER = "dumpscope.further_texts"


async def send_texts(socket: WebSocket, texts: list[str]) -> None:
    """Each is a message of its own. The server must run `BurstingProtocol`."""
    await socket.send({"type": "websocket.send", "text": texts[0], _FURTHER: texts[1:]})


class BurstingProtocol(WebSocketsSansIOProtocol):
    async def send(self, message: Any) -> None:
        # The first text goes the usual way, which waits for a slow client and refuses a closed socket.
        await super().send(message)
        if further := message.get(_FURTHER):
            self.transport.write(b"".join([_frame_head(len(data)) + data for data in map(str.encode, further)]))


@lru_cache(maxsize=4096)
def _frame_head(length: int) -> bytes:
    return Frame(Opcode.TEXT, bytes(length)).serialize(mask=False).removesuffix(bytes(length))
