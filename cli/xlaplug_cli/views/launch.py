from collections.abc import Mapping, Sequence

from xlaplug._base import escaping
from xlaplug._commands.launch.plan import Plan, RankPlan
from xlaplug_cli.views.layout import print_blocks, styled, table


def show_plan(plan: Plan, command: Sequence[str]) -> None:
    settings = [_settings(rank) for rank in plan.ranks]
    common = [setting for setting in settings[0] if all(setting in other for other in settings)]
    rows = table("Rank", "Device", "Settings")
    for rank, own in zip(plan.ranks, settings, strict=True):
        distinct = " ".join(setting for setting in own if setting not in common)
        rows.add_row(str(rank.rank), f"{plan.plugin}:{rank.device or 'all'}", distinct)
    rows.add_row("all", "", " ".join(common))
    count = f"{len(plan.ranks)} of the job's {plan.size} process(es) would run here"
    # A command is never wrapped, so that it can be pasted.
    print_blocks(rows, styled(f"{count}: {escaping.join(*command)}" if command else f"{count}."))


def _settings(rank: RankPlan) -> list[str]:
    """Return the rank's variables, followed by its create options."""
    values: Mapping[str, object] = {**rank.variables, **rank.options}
    return [
        f"{name} (unset)" if value is None else f"{escaping.quote(name)}={_format(value)}"
        for name, value in values.items()
    ]


def _format(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else escaping.quote(value)
