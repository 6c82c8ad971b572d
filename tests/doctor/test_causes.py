"""How findings are linked to their causes, and how an error becomes a finding."""

import os

import pytest

import xlaplug
from support.environments import examine
from xlaplug._doctor.causes import group_by_cause
from xlaplug.checks import Finding


def plugin_with_a_fault(name, library):
    class Plugin(xlaplug.DevicePlugin):
        other_variables = ("LANE_COUNT",)

        def library_path(self):
            return library

        def physical_chip_count(self):
            return 0

        def doctor_checks(self):
            busy = Finding("busy", "error", "BUS_MODE is 2.", "Wait.", explains=["jax-failed"])
            return [lambda checkup: [busy]]

    xlaplug.register_plugin(name, Plugin())


@pytest.mark.parametrize(
    ("failure", "is_linked"),
    [
        ("raise ValueError('bad output shape')", False),
        ("raise ValueError('BAD OUTPUT SHAPE')", False),
        ("raise ValueError('the worker was killed by its owner')", False),
        ("raise ValueError('OTHER_VARIABLE is wrong')", False),
        ("raise ValueError('XLA_FLAGS is wrong')", False),
        ("os._exit(3)", False),
        ("""raise RuntimeError("Unable to initialize backend 'tpu'")""", True),
        ("raise RuntimeError('The TPU is already in use')", True),
        ("raise RuntimeError('Failed to open libtpu.so')", True),
        ("raise RuntimeError('TpuPlatform did not start')", True),
        ("raise ValueError('LANE_COUNT is wrong')", True),
        ("raise ValueError('BUS_MODE is wrong')", True),
        ("os.kill(os.getpid(), 9)", True),
    ],
)
def test_a_busy_tpu_explains_a_failure_of_jax_only_if_jax_points_to_it(
    env, cpu_library, failure, is_linked
):
    plugin_with_a_fault("tpu", cpu_library)
    os.environ.update(LANE_COUNT="2", BUS_MODE="2", XLA_FLAGS="--xla_cpu_enable_fast_math=false")
    env.jax("0.10.2", module=f"import os\n__version__ = '0'\ndef devices(): {failure}")
    assert env.examine()["jax-failed"].caused_by == ("busy" if is_linked else None)


def test_jax_points_to_the_platform_that_it_was_told_to_use(env, cpu_library):
    plugin_with_a_fault("tpu", cpu_library)
    os.environ["JAX_PLATFORMS"] = "cpu,tpu"
    env.jax("0.10.2", module="__version__ = '0'\ndef devices(): assert False")
    assert env.examine()["jax-failed"].caused_by == "busy"


@pytest.mark.parametrize(
    ("severity", "claim", "is_linked"),
    [
        ("warning", "client-failed", True),
        ("warning", "client-failed:busy", True),
        ("warning", "client-failed:cold", False),
        ("info", "client-failed", False),
        ("info", "client-failed:busy", True),
    ],
)
def test_what_a_plugins_check_says_that_it_explains(severity, claim, is_linked):
    cause = Finding("cause", severity, "It is held.", explains=[claim], plugin="acme")
    effect = Finding("client-failed", "error", "The chip is busy.", plugin="acme")
    found = {finding.id: finding for finding in group_by_cause([effect, cause])}
    assert found["client-failed"].caused_by == ("cause" if is_linked else None)
    assert found["cause"].severity == ("error" if is_linked else severity)


def test_a_duplicate_does_not_explain_a_package_whose_name_ends_like_its_own(env, tmp_path):
    env.package("torch", "2.9.0")
    env.package("torch", "2.8.0", site=tmp_path / "old")
    env.package("jaxlib", "0.9.0")
    env.package("pjrt-torch", "2.8.0", "jaxlib>=0.10")
    os.environ["PYTHONPATH"] = str(tmp_path / "old")
    assert env.examine().faults == ["version-skew", "package-duplicate"]


def test_the_json_has_no_private_fields(env):
    env.jax("0.10.2", jaxlib="0.9.0")
    assert {tuple(finding) for finding in env.examine().diagnosis.as_document()["findings"]} == {
        ("id", "severity", "message", "fix", "command", "plugin", "caused_by")
    }


@pytest.fixture
def raising(site, quick_jax, cpu_library):
    def install(hook, arguments, kind="xlaplug.errors.NotFoundError"):
        site.plugin_package(
            "acme",
            f"""
import xlaplug
class Plugin(xlaplug.DevicePlugin):
    library_path = lambda self: {cpu_library!r}
    def {hook}(self):
        raise {kind}({arguments})
""",
        )

    return install


@pytest.mark.parametrize(
    "arguments",
    [
        """'It is absent. Run: pip install "acme[all]"'""",
        "'It is absent.', hint='Get it.', requirement='acme[all]'",
    ],
)
def test_a_third_partys_error_gets_its_install_command(raising, arguments):
    raising("library_path", arguments)
    finding = examine("acme").only("plugin-unavailable")
    assert finding.message.endswith("cannot be used: It is absent.")
    assert finding.command.endswith(" 'acme[all]'")


@pytest.mark.parametrize(
    "arguments",
    [
        "'ACME_UNSET and ACME_MODE disagree. Correct that.'",
        "'ACME_OTHER is fine, but the mode is not.', hint='Correct it.', variable='ACME_MODE'",
    ],
)
def test_a_third_partys_error_gets_its_unset_command(raising, arguments):
    raising("client_create_options", arguments)
    os.environ.update(ACME_MODE="x", ACME_OTHER="y")
    assert examine("acme").only("plugin-misconfigured").command == "unset ACME_MODE"


def test_a_third_partys_plain_exception_gets_its_unset_command(raising):
    raising("client_create_options", "'ACME_MODE is wrong'", kind="ValueError")
    os.environ["ACME_MODE"] = "x"
    assert examine("acme").only("plugin-misconfigured").command == "unset ACME_MODE"


@pytest.mark.parametrize(
    ("hook", "finding_id"),
    [("library_path", "plugin-unavailable"), ("client_create_options", "plugin-misconfigured")],
)
def test_the_fix_points_to_advice_that_is_only_in_the_text(raising, hook, finding_id):
    raising(hook, "'The firmware is old. Flash version 3.'")
    finding = examine("acme").only(finding_id)
    assert finding.message.endswith("Flash version 3.")
    assert finding.fix.startswith("Correct the problem that the message describes.")
