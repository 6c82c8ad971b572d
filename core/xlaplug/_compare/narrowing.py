"""Tries each step of a program on the reference's values, and collects those that fail."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.control_flow import CannotFollowError, Values, follow
from xlaplug._compare.cutting import Piece, Scope
from xlaplug._compare.graph import Block, Step, Variable, read_graph
from xlaplug._compare.results import Array, Value
from xlaplug._compare.shrinking import Region, causes_of, groups_like, shrink
from xlaplug._compare.stepping import MAX_ITERATIONS, Stepper
from xlaplug._compare.trials import Trial, try_piece
from xlaplug._compare.worker import FaultError
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.errors import Error

# A loop that agrees is followed this far. Its first iteration often has only zeros.
_FIRST_ITERATIONS = 3
# One that fails is followed until the fault shows, and then for some more steps.
_FURTHER_STEPS = 3000
_SAMPLES = 8
_MAX_GROUPS = 6
# Each crash costs a restart, and each hang the whole time limit.
_DEATH_COSTS, _DEATH_BUDGET = {"crash": 1, "hang": 4}, 8


class Narrowing:
    """The search in one call of a program."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._pair = stepper, stepper.pair
        # Each failed trial, under the step whose line and name it is reported with.
        self.failed: dict[Step, Trial] = {}
        self.errors: dict[Step, float] = {}
        self.unchecked: dict[Step, str] = {}
        self.not_tried: set[str] = set()
        # Loops and branches that may be wrong themselves, because of the random numbers in them.
        self.untried_whole: set[Step] = set()
        self.has_more_groups = False
        # These are wrong, or have something inside that is, so a group must do without them.
        self._set_aside: set[Step] = set()
        self._transfers: dict[str, Step] = {}
        self._deaths: Counter[tuple[str, str]] = Counter()

    def check(
        self, scope: Scope, block: Block, given: Values, *, is_suspect: bool = False
    ) -> Values:
        """Try each step alone, and return the reference's results.

        In a block that is suspect, loops are also tried as a whole.
        """
        values = dict(given)
        for step, piece in self._stepper.in_order(scope, block.steps, values, block.results):
            if any(x not in values for x in piece.parameters):
                self.unchecked.setdefault(step, "")
            elif step.is_control_flow:
                values |= self._check_control_flow(step, piece, values, is_suspect)
            else:
                values |= self._check_operation(step, piece, values)
        return values

    def is_comparable(self, steps: Iterable[Step]) -> bool:
        """Whether these steps together should give the reference's results."""
        return not any(
            step.is_random
            or x in self._set_aside
            or x in self.unchecked
            or x.name == "stablehlo.rng"
            for step in steps
            for x in step.nested()
        )

    def search_groups(
        self, scope: Scope, block: Block, given: Values, wrong: Sequence[Variable] = ()
    ) -> None:
        """Look for faults that need several steps, among those that are each right alone.

        `wrong` has results that are known to be wrong, whose causes are the first to be tried.
        """
        region = Region(self._stepper, scope, block.steps, given, block.results)
        rest = [x for x in block.steps if self.is_comparable([x]) and x not in self.untried_whole]
        causes = causes_of(rest, wrong)
        for is_sharded in [False] + [True] * (scope.partitions > 1 and not scope.manual):
            for _ in range(_MAX_GROUPS):
                attempt = partial(region.try_steps, is_sharded=is_sharded, is_final=False)
                failing, causes = attempt(causes) or attempt(rest), []
                if not failing:
                    break
                group = shrink(self._stepper, failing).piece.steps
                done: set[Step] = set()
                for steps in [group, *groups_like(group, rest)]:
                    if done.isdisjoint(_operations(steps)) and (
                        trial := region.try_steps(steps, is_sharded=is_sharded)
                    ):
                        self._blame(_operations(trial.piece.steps)[-1], trial)
                        done.update(_operations(steps))
                done.update(_operations(group))
                rest = [x for x in rest if x not in done]
            else:
                self.has_more_groups = True

    def _blame(self, step: Step, trial: Trial) -> None:
        self.failed.setdefault(step, trial)
        self._set_aside.add(step)
        self.errors[step] = max(trial.error, self.errors.get(step, 0))

    def _check_operation(self, step: Step, piece: Piece, values: Values) -> Values:
        name, deaths = (step.operation, step.dtype), self._pair.plugin.deaths
        if self._deaths[name] >= _DEATH_BUDGET and step not in self._set_aside:
            self.not_tried.add(step.operation)
            self._set_aside.add(step)
        try:
            if step in self._set_aside:
                return self._stepper.run(self._pair.on_reference, piece, values)
            trial = try_piece(self._stepper, piece, values, step)
        except FaultError as failure:
            self.unchecked[step] = str(failure)
            return self._stepper.without_reference(step, piece, values)
        if not trial.fault:
            self.errors[step] = max(trial.error, self.errors.get(step, 0))
            return trial.expected
        if self._pair.plugin.deaths > deaths:
            self._deaths[name] += _DEATH_COSTS.get(trial.fault.kind, 1)
        if self._is_fault_in_transfer(trial) or self._is_fault_inside(step, trial):
            self._set_aside.add(step)
        else:
            self._blame(step, trial)
        return trial.expected

    def _is_fault_in_transfer(self, trial: Trial) -> bool:
        """If an array is damaged on its way to the device or back, every operation looks wrong."""
        if not trial.fault or trial.fault.kind != "wrong":
            return False
        for variable, value in (trial.inputs | trial.expected).items():
            with suppress(FaultError):
                step = Step("func.return", [variable], [], {})
                piece = Piece(trial.piece.scope, [], [variable])
                returned = try_piece(self._stepper, piece, {variable: value}, step)
                if returned.fault and returned.fault.kind == "wrong":
                    self._blame(self._transfers.setdefault(step.dtype, step), returned)
                    return True
        return False

    def _is_fault_inside(self, step: Step, trial: Trial) -> bool:
        """Try the operations that a step is made of, such as a reduction's own sum."""
        scope, given = trial.piece.scope, trial.inputs
        constants = [x for x in trial.piece.steps if x is not step]
        if not self._set_aside.isdisjoint(constants):
            return True
        wanted = [x for x in step.inputs if x.array]
        values = self._stepper.values_of(scope, constants, given, wanted)
        blocks = list(step.regions)
        if inner := step.decomposition or self._expanded(step, trial):
            blocks.append(inner)
            pairs = zip(inner.parameters, step.operands, strict=False)
            self.check(scope, inner, {x: values[y] for x, y in pairs if y in values})
        for region in step.regions:
            for samples in _samples(region.parameters, [x[0] for x in values.values()]):
                self.check(scope, region, values | samples)
        return any(x in self._set_aside for block in blocks for x in block.steps)

    def _expanded(self, step: Step, trial: Trial) -> Block | None:
        """Most plugins get an operation of CHLO as the StableHLO that it stands for."""
        if step.name.startswith("chlo."):
            with suppress(Error, FaultError):
                piece = Piece(trial.piece.scope, [step], step.results)
                module = Module(self._pair.runnable(piece).code)
                jaxlib.expand_chlo(module.ir)
                inner = read_graph(module).main
                for nested in (x for each in inner.steps for x in each.nested()):
                    nested.location = step.location
                is_expanded = all(not x.name.startswith("chlo.") for x in inner.steps)
                by_operand = dict(zip(piece.parameters, inner.parameters, strict=True))
                parameters = [by_operand[x] for x in step.operands]
                return inner._replace(parameters=parameters) if is_expanded else None
        return None

    def _check_control_flow(
        self, step: Step, piece: Piece, values: Values, is_suspect: bool
    ) -> Values:
        trial = None
        try:
            if is_suspect and self.is_comparable([step]):
                trial = try_piece(self._stepper, piece, values, step)
                results = trial.expected
            else:
                results = self._stepper.run(self._pair.on_reference, piece, values)
        except FaultError as failure:
            results = self._stepper.without_reference(step, piece, values)
            if not results:
                self.unchecked[step] = str(failure)
        inside = [x for x in step.nested() if x.is_random]
        if trial and trial.fault and trial.fault.kind == "refused" and inside:
            # The plugin may lack the generator that took the place of its own.
            trial = None
        if is_suspect and inside and not trial and self._set_aside.isdisjoint(step.nested()):
            self.untried_whole.add(step)
        # If it cannot be tried as a whole, its blocks must be.
        has_failed = bool(trial.fault) if trial else is_suspect
        visits = Counter[int]()
        visit = partial(self._visit, step, has_failed, visits)
        with suppress(CannotFollowError):
            follow(piece.scope, step, values, visit)
        if trial and trial.fault and self.is_comparable([step]):
            if trial.fault.kind != "wrong":
                self._check_blocks_not_entered(step, piece.scope, values)
            elif max(visits.values(), default=0) <= MAX_ITERATIONS:
                trial = try_piece(self._stepper, piece, values, step, with_own_steps=True)
        if trial and trial.fault and self.is_comparable([step]):
            self._blame(step, trial)
        elif self._set_aside.isdisjoint(step.nested()) and step not in self.unchecked:
            self.errors.setdefault(step, trial.error if trial else 0.0)
        return results

    def _visit(
        self,
        step: Step,
        has_failed: bool,
        visits: Counter[int],
        scope: Scope,
        block: Block,
        given: Values,
    ) -> Mapping[Variable, Value]:
        """Examine one iteration or branch, and return the reference's results."""
        visits[id(block)] += 1
        count, is_explained = visits[id(block)], not self.is_comparable([step])
        limit = _FIRST_ITERATIONS
        if has_failed:
            size = sum(len(x.steps) for x in step.regions)
            limit += _FURTHER_STEPS // max(size, 1) if is_explained else MAX_ITERATIONS
        if count > limit:
            raise CannotFollowError
        is_suspect = has_failed and count == 1
        piece = self._stepper.whole_block(scope, block)
        if has_failed and not is_explained and all(x in given for x in piece.parameters):
            with suppress(FaultError):
                trial = try_piece(self._stepper, piece, given)
                is_suspect = trial.fault is not None
                if count > _FIRST_ITERATIONS and not is_suspect:
                    return trial.expected
        results = self.check(scope, block, given, is_suspect=is_suspect)
        if is_suspect:
            self.search_groups(scope, block, given)
        return results

    def _check_blocks_not_entered(self, step: Step, scope: Scope, values: Values) -> None:
        """A compiler also sees the branch that is not taken, and the loop that never runs."""
        for block in step.regions:
            if step.name != "sdy.manual_computation" and self.errors.keys().isdisjoint(block.steps):
                pairs = zip(block.parameters, step.operands, strict=False)
                given = values | {x: values[y] for x, y in pairs if y in values}
                self.check(scope, block, given, is_suspect=True)
                self.search_groups(scope, block, given)


def _operations(steps: Sequence[Step]) -> list[Step]:
    """Leave out constants, which many operations share."""
    return [x for x in steps if x.name != "stablehlo.constant" and not x.is_marker] or list(steps)


def _samples(parameters: Sequence[Variable], operands: Sequence[Array]) -> Iterator[Values]:
    """Yield elements of the operands for a region's parameters."""
    types = {x: x.array for x in parameters if x.array}
    for trial in range(_SAMPLES):
        samples: Values = {}
        for index, (parameter, wanted) in enumerate(types.items()):
            # The first trial makes the parameters tie. The second begins with the smallest operand,
            # which is a reduction's initial value.
            random = np.random.default_rng([trial, index if trial else 0])
            choose = min if (trial, index) == (1, 0) else max
            alike = [x for x in operands if x.dtype == wanted.dtype and x.size]
            pool = choose(alike, key=np.size, default=np.ones(1, wanted.dtype))
            if wanted.dtype_name == "bool":
                # An operand is often all true, which would not tell one operation from another.
                pool = np.array([False, True])
            samples[parameter] = (np.asarray(random.choice(pool.ravel(), wanted.shape)),)
        yield samples
