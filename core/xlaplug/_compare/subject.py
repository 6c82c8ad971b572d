"""One program under comparison, with all that is learnt about it from call to call."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from xlaplug._base.log import logger
from xlaplug._compare.control_flow import Values
from xlaplug._compare.cutting import Scope
from xlaplug._compare.graph import Graph, Step, read_graph
from xlaplug._compare.group_rule import Comparison
from xlaplug._compare.narrowing import Narrowing
from xlaplug._compare.pair import Pair
from xlaplug._compare.reading import Source
from xlaplug._compare.results import Culprit, Examination, Fault, Measured, Value
from xlaplug._compare.runnable import Runnable
from xlaplug._compare.spot_checks import spot_check
from xlaplug._compare.stepping import Stepper
from xlaplug._compare.trials import Trial
from xlaplug._compare.worker import FaultError

_RUNS_TO_NOTICE, _RUNS_IF_VARYING = 6, 12


class _Whole(NamedTuple):
    """One run of the whole program. Without `comparison`, the plugin gave no results."""

    expected: list[Value]
    fault: Fault | None
    comparison: Comparison | None

    @property
    def is_conclusive(self) -> bool:
        """Results that are NaN on both sides say nothing about the operations before them."""
        is_identical = self.comparison is not None and self.comparison.is_identical
        return is_identical and not any((x[0] != x[0]).any() for x in self.expected)

    @property
    def wrong(self) -> list[int]:
        return list(self.comparison.wrong) if self.comparison else []

    @property
    def symptoms(self) -> set[object]:
        return {self.fault and self.fault.kind, *self.wrong}


class Subject:
    def __init__(self, source: Source, pair: Pair, on_step: Callable[[str], None]) -> None:
        self.source, self._pair, self._on_step = source, pair, on_step
        self._stepper = Stepper(pair, lambda: on_step(self._doing))
        self._doing = ""
        self._is_walked = False
        self._near_calls = 0
        # The calls that failed, and the ways in which they did.
        self._failures = 0
        self._symptoms: set[object] = set()

    @property
    def runnable(self) -> Runnable:
        return self.source.runnable

    @cached_property
    def _graph(self) -> Graph:
        return read_graph(self.source.module, self.source.file)

    @property
    def _scope(self) -> Scope:
        return Scope(self._graph, self.source.replicas, self.source.partitions)

    def examine(self, inputs: Sequence[Value], *, thorough: bool) -> Examination:
        """With `thorough`, some operations are tried alone even if the results are near enough."""
        self._say("running the whole program")
        found = Examination()
        whole = self._run_whole(inputs, found)
        found.results = whole and whole.expected
        if whole and not whole.fault:
            if not thorough or whole.is_conclusive or self._passes_spot_checks(found):
                found.passed = {(x.operation, x.dtype) for x in self._steps()}
                return found
        elif whole and self._is_repeat(whole):
            found.is_repeat = True
            return found
        self._narrow(inputs, whole, found)
        return found

    def _say(self, doing: str) -> None:
        logger.debug("For %s: %s.", self.source.name, doing)
        self._doing = doing
        self._on_step(doing)

    def _steps(self) -> list[Step]:
        return [x for step in self._graph.main.steps for x in step.nested() if not x.is_marker]

    def _run_whole(self, inputs: Sequence[Value], found: Examination) -> _Whole | None:
        """Return None if the reference cannot run the program in one piece."""
        pair, runnable = self._pair, self.runnable
        pair.begin_compile(runnable)
        try:
            expected = pair.on_reference(runnable, inputs)
        except FaultError as failure:
            logger.debug("The reference cannot run the whole program. %s", failure)
            if failure.fault.kind == "hang":
                raise
            return self._run_whole(inputs, found) if self._drop_flag(failure, found) else None
        try:
            results = pair.on_plugin(runnable, inputs)
        except FaultError as failure:
            if self._drop_flag(failure, found):
                return self._run_whole(inputs, found)
            return _Whole(expected, failure.fault, None)
        comparison = Comparison(pair, runnable, inputs, expected, results)
        if self._is_random and not comparison.is_identical:
            # The reference's noise would have the size of the random numbers, and hide any fault.
            return _Whole(expected, Fault("wrong", "It draws other random numbers."), comparison)
        return _Whole(expected, comparison.screen().fault, comparison)

    def _drop_flag(self, failure: FaultError, found: Examination) -> bool:
        """A recording may have flags that only the plugin on which it was made knows."""
        if flag := failure.refused_flag(self._pair.flags):
            found.notes.append(f"The recorded flag {flag} was refused, and so left out for both.")
            self._pair.flags = {x: value for x, value in self._pair.flags.items() if x != flag}
        return bool(flag)

    @cached_property
    def _spot_checks(self) -> list[Measured] | None:
        self._say("trying the operations on generated values")
        if (errors := spot_check(self._stepper, self._scope)) is None:
            return None
        return [Measured(x.operation, x.dtype, x.location, error) for x, error in errors.items()]

    def _passes_spot_checks(self, found: Examination) -> bool:
        """With a suspect, the 1st, 2nd, 4th and so on of the calls that are near are examined."""
        self._near_calls += 1
        found.steps = list(self._spot_checks or ())
        return self._spot_checks is not None or self._near_calls.bit_count() > 1

    def _given(self, inputs: Sequence[Value]) -> Values:
        pairs = zip(self._graph.main.parameters, inputs, strict=True)
        return {parameter: value for parameter, value in pairs if parameter.array}

    def _is_repeat(self, whole: _Whole) -> bool:
        """Of many calls that fail alike, only the 1st, 2nd, 4th and so on are narrowed down."""
        if not self._failures or not whole.symptoms <= self._symptoms:
            return False
        self._failures += 1
        return self._failures.bit_count() > 1

    def _narrow(self, inputs: Sequence[Value], whole: _Whole | None, found: Examination) -> None:
        scope, main = self._scope, self._graph.main
        given = self._given(inputs)
        fault, narrowing = whole and whole.fault, Narrowing(self._stepper)
        symptoms = whole.symptoms if whole else set()
        is_suspect = whole is None or fault is not None
        was_right = self._is_walked and not self._failures and not self._is_random
        if whole and whole.comparison and fault and was_right:
            # Its operations were right in an earlier call, so rounding is the likely cause.
            fault = self._confirm(whole.comparison, inputs, with_own_steps=False, is_wary=True)
            if not fault:
                return
        if whole and whole.comparison and fault and not self._is_walked:
            self._notice_varying_results(inputs, found)
        self._say("trying each operation")
        values = narrowing.check(scope, main, given, is_suspect=is_suspect)
        self._is_walked = True
        is_comparable = narrowing.is_comparable(main.steps) and not self._is_random
        comparison = whole.comparison if whole and is_comparable else None
        if comparison and fault:
            fault = self._confirm(comparison, inputs, is_final=False)
        if fault or whole is None:
            self._say("trying groups of operations")
            wrong = [main.results[index] for index in comparison.wrong] if comparison else []
            narrowing.search_groups(scope, main, given, wrong)
        if comparison and fault and not narrowing.failed:
            fault = self._confirm(comparison, inputs)

        found.culprits = [self._culprit(*pair) for pair in narrowing.failed.items()]
        kinds = {x.kind for x in found.culprits}
        if whole and fault:
            # Wrong values explain no crash, and the whole cannot be judged if a part is random.
            is_explained = (
                (kinds or not is_comparable) if fault.kind == "wrong" else kinds - {"wrong"}
            )
            if not is_explained:
                found.culprits.append(self._whole_culprit(fault, inputs, whole.expected))
        if found.culprits:
            self._failures = max(self._failures, 1)
            self._symptoms |= symptoms
        if whole is None and all(x in values for x in main.results):
            found.results = [values[x] for x in main.results]
        if whole is None and is_comparable:
            try:
                piece = self._stepper.whole_block(scope, main)
                self._stepper.run(self._pair.on_reference, piece, given)
            except FaultError as failure:
                found.unchecked.append(
                    f"The reference cannot run the operations together. {failure}"
                )
        self._describe(narrowing, found)

    @cached_property
    def _is_random(self) -> bool:
        return any(x.is_random for x in self._steps())

    def _notice_varying_results(self, inputs: Sequence[Value], found: Examination) -> None:
        """A fault that comes and goes would be missed in one run, or put down to a group."""
        with suppress(FaultError):
            outcomes = self._pair.distinct_on_plugin(self.runnable, inputs, _RUNS_TO_NOTICE)
            if len(outcomes) > 1 and not self._is_random:
                self._pair.runs = _RUNS_IF_VARYING
                found.notes.append(
                    f"The plugin's results of {self.source.name} vary from run to run, so each "
                    f"operation ran {_RUNS_IF_VARYING} times. A reproducer may need several runs."
                )

    def _confirm(
        self, comparison: Comparison, inputs: Sequence[Value], **settings: bool
    ) -> Fault | None:
        self._say("measuring the rounding")
        main = self._graph.main
        piece = self._stepper.whole_block(self._scope, main)
        given = self._given(inputs)
        return comparison.confirm(self._stepper, piece, given, main.results, **settings).fault

    def _describe(self, narrowing: Narrowing, found: Examination) -> None:
        steps = self._steps()
        # The operations inside a reduction are not tried alone unless it fails.
        inside = {x: step for step in steps if not step.is_control_flow for x in step.nested()}
        for step in steps:
            error = narrowing.errors.get(step)
            if error is not None or step in narrowing.unchecked:
                found.steps.append(Measured(step.operation, step.dtype, step.location, error))
            tried = step if error is not None else inside.get(step, step)
            if narrowing.errors.get(tried, math.inf) <= 1:
                found.passed.add((step.operation, step.dtype))
        for step, reason in narrowing.unchecked.items():
            if reason:
                name = f"{step.name} {step.target}".strip()
                place = f" at {step.location}" if step.location else ""
                found.unchecked.append(f"The reference cannot run {name}{place}. {reason}")
        if count := sum(not reason for reason in narrowing.unchecked.values()):
            found.unchecked.append(
                f"{count:,} operation(s) need a value that could not be computed."
            )
        found.unchecked += [
            f"{x.name}{f' at {x.location}' if x.location else ''} draws random numbers, so only "
            "the operations in it were compared."
            for x in steps
            if x in narrowing.untried_whole
        ]
        found.notes += [
            f"{name} ended the plugin's process several times, so its other uses were not tried."
            for name in sorted(narrowing.not_tried)
        ]
        if narrowing.has_more_groups:
            found.notes.append("More groups of operations may be wrong. Mend these, and run again.")
        if self._graph.has_callbacks:
            found.notes.append("Callbacks without results, such as jax.debug.print, were left out.")

    def _culprit(self, step: Step, trial: Trial) -> Culprit:
        assert trial.fault
        names = [x.operation for x in trial.piece.steps if not x.is_marker]
        is_alone = not names or trial.piece is self._stepper.alone(trial.piece.scope, step)
        runnable, inputs = trial.runnable, list(trial.inputs.values())
        expected = list(trial.expected.values())
        if runnable.size == 1:
            # Each device ran it alone, so the reproducer needs only the device that failed.
            index = trial.fault.device
            inputs = [(x[index % len(x)],) for x in inputs]
            expected = [(x[index % len(x)],) for x in expected]
        return Culprit(
            step.operation,
            (step.operation,) if is_alone else tuple(names),
            step.dtype,
            trial.fault.kind,
            trial.fault.message,
            step.location,
            runnable.code.decode(errors="replace"),
            runnable.to_files(inputs),
            runnable.to_files(expected),
            flags=self._pair.flags,
        )

    def _whole_culprit(
        self, fault: Fault, inputs: Sequence[Value], expected: list[Value]
    ) -> Culprit:
        """The fault needs what a cut loses, such as a call or a donated parameter."""
        steps = self._steps()
        return Culprit(
            "func.func",
            tuple(dict.fromkeys(x.operation for x in steps)),
            steps[-1].dtype if steps else "none",
            fault.kind,
            f"{fault.message} Only the whole program fails, as it is written.",
            None,
            self.source.as_text(),
            self.runnable.to_files(inputs),
            self.runnable.to_files(expected),
            flags=self._pair.flags,
        )
