"""Compares the calls of a recording, each on the inputs that the reference would have had."""

from collections import Counter
from collections.abc import Callable, Sequence

from xlaplug._compare import inputs
from xlaplug._compare.comparer import Comparer
from xlaplug._compare.reading import Source
from xlaplug._compare.report import Report
from xlaplug._compare.results import Value
from xlaplug._compare.runnable import collapsed, joined
from xlaplug._compare.subject import Subject
from xlaplug._recording import Call, Program, Recording
from xlaplug.errors import Error


def replay(
    recording: Recording, comparer: Comparer, report: Report, on_call: Callable[[str], None]
) -> None:
    subjects: dict[Program, Subject | None] = {}

    def subject_of(program: Program) -> Subject | None:
        if program not in subjects:
            subjects[program] = None
            try:
                counts = program.replicas, program.partitions
                subjects[program] = comparer.subject(
                    Source(program.code, None, program.flags, *counts)
                )
            except Error as error:
                report.add_unchecked(f"{program.name} cannot be compared. {error}")
        return subjects[program]

    # A recording that was made on a faulty plugin has that plugin's errors in its later inputs.
    uses = Counter(x for call in recording.calls for x in call.sources if x)
    kept: dict[tuple[Call, int], Value] = {}
    for index, call in enumerate(recording.calls):
        on_call(f"call {index + 1:,} of {len(recording.calls):,}")
        earlier = [kept.get(x) if x else None for x in call.sources]
        for source in filter(None, call.sources):
            uses[source] -= 1
            if not uses[source]:
                kept.pop(source, None)
        if (subject := subject_of(call.program)) is None:
            continue
        try:
            found = comparer.examine_call(subject, _inputs_of(call, subject, earlier))
        except Error as error:
            report.add_unchecked(f"A call of {call.program.name} cannot be compared. {error}")
            continue
        report.add(subject, found, call.number)
        kept |= {(call, i): x for i, x in enumerate(found.results or ()) if uses[call, i]}

    for program in recording.uncompiled:
        if program not in subjects and (subject := subject_of(program)):
            on_call(f"{program.name}, which did not compile when it was recorded")
            for arrays in inputs.generated(subject.source.parameter_types, 0):
                found = comparer.examine_call(subject, subject.runnable.from_files(arrays))
                report.add(subject, found, None)


def _inputs_of(call: Call, subject: Subject, earlier: Sequence[Value | None]) -> list[Value]:
    runnable, shards = subject.runnable, call.arguments()
    subject.source.check_count(len(shards))
    if runnable.partitions > 1:
        values = [joined(*pair) for pair in zip(shards, runnable.parameters, strict=True)]
    else:
        values = list(map(collapsed, shards))
    return [
        new if new and (new[0].dtype, new[0].shape) == (old[0].dtype, old[0].shape) else old
        for new, old in zip(earlier, values, strict=True)
    ]
