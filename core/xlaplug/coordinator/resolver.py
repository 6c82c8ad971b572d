import socket
import threading
from concurrent.futures import Future
from typing import Any


def resolve(host: str, port: int, timeout: float) -> Any:
    """Call `getaddrinfo` so that Ctrl-C and a time-out can interrupt it."""
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except (socket.gaierror, UnicodeError):
        answer: Future[Any] = Future()

    def look_up() -> None:
        try:
            answer.set_result(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as failure:
            answer.set_exception(OSError(getattr(failure, "strerror", failure)))

    threading.Thread(target=look_up, name="xlaplug-resolver", daemon=True).start()
    try:
        return answer.result(timeout)
    except TimeoutError:
        raise TimeoutError("the resolver gave no answer") from None
