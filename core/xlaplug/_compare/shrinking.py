"""Finds the smallest group of steps on which a plugin fails, where no single step is wrong."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Step, Variable
from xlaplug._compare.results import Value
from xlaplug._compare.stepping import Stepper, ancestors
from xlaplug._compare.trials import Trial, try_piece
from xlaplug._compare.worker import FaultError

# Shrinking ends when it has compiled the first failing group so many times over, and more steps.
_MAX_TIMES, _MAX_FURTHER_STEPS = 12, 3000


class Region:
    """Steps with the values that they take, and the results that the rest of the program uses."""

    def __init__(
        self,
        stepper: Stepper,
        scope: Scope,
        steps: Sequence[Step],
        given: Mapping[Variable, Value],
        results: Collection[Variable],
    ) -> None:
        self._stepper, self._scope = stepper, scope
        self.steps, self._given, self._results = steps, given, set(results)

    def try_steps(
        self, chosen: Collection[Step], *, is_sharded: bool, **settings: bool
    ) -> Trial | None:
        """Run some of the steps on the reference's values. Return the trial if the plugin fails."""
        chosen = set(chosen)
        steps = [x for x in self.steps if x in chosen]
        used_inside = {x for step in steps for x in step.inputs}
        used_outside = {x for step in self.steps if step not in chosen for x in step.inputs}
        # A value that only the chosen steps use stays hidden, so that the compiler can fuse it.
        results = [
            x
            for step in steps
            for x in step.results
            if x in used_outside or x in self._results or x not in used_inside
        ]
        piece = Piece(self._scope, steps, results, is_sharded=is_sharded)
        if len(steps) < 2 - is_sharded or not piece.results:
            return None
        values = self._stepper.values_of(self._scope, self.steps, self._given, piece.parameters)
        with suppress(FaultError):
            if len(values) == len(piece.parameters):
                trial = try_piece(
                    self._stepper, piece, values, None, with_own_steps=True, **settings
                )
                return trial if trial.fault else None
        return None


def shrink(stepper: Stepper, failing: Trial) -> Trial:
    """Remove ever smaller runs of steps for as long as the plugin fails in the same way."""
    length = len(failing.piece.steps)
    budget = _MAX_TIMES * length + _MAX_FURTHER_STEPS

    def attempt(chosen: Sequence[Step]) -> bool:
        nonlocal failing, budget
        piece, budget = failing.piece, budget - len(chosen)
        if budget < 0:
            return False
        region = Region(stepper, piece.scope, piece.steps, failing.inputs, piece.results)
        trial = region.try_steps(
            chosen, is_sharded=piece.is_sharded, is_final=False, is_stepped=True
        )
        is_smaller = trial is not None and len(trial.piece.steps) < len(piece.steps)
        if trial and is_smaller and _kind(trial) == _kind(failing):
            failing = trial
            return True
        return False

    while True:
        steps = failing.piece.steps
        if (causes := causes_of(steps, failing.wrong)) and attempt(causes):
            continue
        before, order = len(steps), _with_users_near(failing.piece)
        length = max(1, min(length, len(steps)) // 2)
        # The last steps go first, because a fault's effects come after it.
        for end in range(len(order), 0, -length):
            dropped = set(order[max(0, end - length) : end])
            kept = [x for x in failing.piece.steps if x not in dropped]
            if 0 < len(kept) < len(failing.piece.steps):
                attempt(kept)
        if length == 1 and len(failing.piece.steps) == before:
            return failing


def causes_of(steps: Sequence[Step], wrong: Sequence[Variable]) -> list[Step]:
    """Return the steps that one wrong result needs, if they are markedly fewer than all."""
    causes = min((ancestors(steps, [x]) for x in wrong), key=len, default=[])
    return causes if len(causes) < 0.8 * len(steps) else []


def _kind(trial: Trial) -> str | None:
    return trial.fault and trial.fault.kind


def _with_users_near(piece: Piece) -> list[Step]:
    """Order the steps so that each comes just before its first user, as constants do not."""
    own, ordered = set(piece.steps), dict[Step, None]()
    pending = [x.producer for x in reversed(piece.results)]
    while pending:
        if (step := pending[-1]) not in own or step in ordered or step is None:
            pending.pop()
            continue
        producers = (x.producer for x in reversed(step.inputs))
        if missing := [x for x in producers if x in own and x not in ordered]:
            pending += missing
        else:
            ordered[step] = None
    return [*ordered, *(x for x in piece.steps if x not in ordered)]


def groups_like(group: Sequence[Step], steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Yield the other places that have the same operations, joined in the same way."""
    members, available = set(group), set(steps)
    for candidate in steps:
        matched, pending = dict[Step, Step](), [(group[-1], candidate)]
        while pending:
            wanted, step = pending.pop()
            if wanted.operation != step.operation or step not in available:
                break
            matched[wanted] = step
            for first, second in zip(wanted.operands, step.operands, strict=False):
                if first.producer in members and first.producer not in matched:
                    pending += [(first.producer, second.producer)] if second.producer else []
        if len(matched) == len(group) and members.isdisjoint(matched.values()):
            yield list(matched.values())
