"""XLA's coordination service, behind a guard that makes an exception of every fault.

Rank 0 starts a process (`server/`) that takes a roll call and then hosts the service. Each rank
keeps two connections to it: one that shows it is alive, and one that carries jaxlib's traffic.
"""
