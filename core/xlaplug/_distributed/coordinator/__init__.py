"""XLA's coordination service, wrapped so that every fault raises an exception and never aborts.

Rank 0 starts a server process (`server/`), which waits for all ranks and then hosts the service.
Each rank has two connections to it. The control connection shows that the rank is alive, and the
data connection carries jaxlib's traffic.
"""
