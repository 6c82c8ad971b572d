"""Decides the result of each barrier, and forgets the barrier once every rank has been told."""

from dataclasses import dataclass, field

from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.server.rank_table import RankConnection
from xlaplug._distributed.ranks import name_ranks


@dataclass(eq=False)
class _Use:
    """One use of a name. After a time-out, `failure` has the answer for the ranks that are late."""

    name: str
    arrivals: dict[RankConnection, wire.Message] = field(default_factory=dict)
    expired_after: float | None = None
    can_pass: bool = True
    failure: wire.Message | None = None


class BarrierTable:
    def __init__(self, size: int) -> None:
        self._size = size
        self._uses: dict[str, list[_Use]] = {}
        self._changed: set[_Use] = set()

    def arrive(self, rank: RankConnection, arrival: wire.Message) -> None:
        name, number = wire.field(arrival, "name", str), wire.field(arrival, "number", int)
        # A signature does not show that a message was replayed, but its number does.
        if number <= rank.last_arrival:
            raise wire.GarbledError
        rank.last_arrival = number
        uses = self._uses.setdefault(name, [])
        if not (use := next((x for x in uses if rank not in x.arrivals), None)):
            uses.append(use := _Use(name))
        use.arrivals[rank] = arrival
        self._changed.add(use)
        if use.failure:
            rank.control.send("expired", number=number, **use.failure)

    def give_up(self, rank: RankConnection, request: wire.Message) -> None:
        """Expire or withdraw an arrival. The rank ignores all answers but the first."""
        name, number = wire.field(request, "name", str), wire.field(request, "number", int)
        for use in self._uses.get(name, ()):
            if use.arrivals.get(rank, {}).get("number") == number and not use.failure:
                self._changed.add(use)
                if request["type"] == "expire":
                    use.expired_after = wire.seconds_in(request)
                    return
                if use.expired_after is not None:
                    # The rank stopped waiting after the time-out, so no other rank may pass.
                    use.can_pass = False
                    return
                del use.arrivals[rank]
        rank.control.send("withdrawn", number=number)

    def decide(self, is_job_intact: bool) -> None:
        """Call this after reading from every rank, so that all that was sent in a pause counts."""
        while self._changed:
            use = self._changed.pop()
            has_all = len(use.arrivals) == self._size
            if has_all and is_job_intact and use.can_pass and not use.failure:
                value = max(arrival["value"] for arrival in use.arrivals.values())
                for rank, arrival in use.arrivals.items():
                    rank.control.send("passed", number=arrival["number"], value=value)
            elif use.expired_after is not None and not use.failure:
                absent = set(range(self._size)) - {rank.number for rank in use.arrivals}
                names = name_ranks(absent) if absent else None
                use.failure = {"seconds": use.expired_after, "absent": names}
                for rank, arrival in use.arrivals.items():
                    rank.control.send("expired", number=arrival["number"], **use.failure)
            if has_all or not use.arrivals:
                self._uses[use.name].remove(use)
                if not self._uses[use.name]:
                    del self._uses[use.name]
