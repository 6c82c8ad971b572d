import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xlaplug
from support.processes import run_python
from support.programs import DOUBLE, program
from xlaplug import CompileCache, errors
from xlaplug._programs.storage.builds import Build

X = np.arange(8, dtype=np.float32)


@pytest.fixture
def cache(tmp_path):
    return CompileCache(tmp_path / "cache")


def entries(cache):
    return sorted(cache.folder.iterdir())


def test_the_cache_is_off_by_default(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [cpu.compile(DOUBLE).from_cache for _ in range(2)] == [False, False]
    assert not list(tmp_path.iterdir())
    assert [cpu.compile(DOUBLE, cache=True).from_cache for _ in range(2)] == [False, True]
    monkeypatch.setenv("XLAPLUG_CACHE_DIR", str(tmp_path / "xlaplug"))
    assert [cpu.compile(DOUBLE, cache=x).from_cache for x in (None, False)] == [True, False]


def test_every_input_of_the_compiler_changes_the_key(cpu, cache):
    requests = [
        (cpu, DOUBLE, {}),
        (cpu, DOUBLE.replace("add", "multiply"), {}),
        (cpu, DOUBLE, {"donate": 0}),
        (cpu, DOUBLE, {"replicas": 2}),
        (cpu, DOUBLE, {"device": cpu.devices[1]}),
        (cpu, DOUBLE, {"flags": {"xla_cpu_enable_fast_math": True}}),
        (xlaplug.create_client("cpu", {"cpu_device_count": 2}), DOUBLE, {}),
    ]
    for expected in (False, True):
        made = [client.compile(code, cache=cache, **more) for client, code, more in requests]
        assert [exe.from_cache for exe in made] == [expected] * len(requests)
    np.testing.assert_array_equal([made[0](X)[0], made[1](X)[0]], [X + X, X * X])
    assert (made[2].donated, made[3].replicas, made[4](X)[0].device.id) == ((0,), 2, 1)


def test_processes_share_the_cache_unless_their_flags_differ(cache):
    script = f"""
        client = xlaplug.create_client("cpu", {{"cpu_device_count": 4}})
        print(client.compile({DOUBLE!r}, cache=xlaplug.{cache!r}).from_cache)
    """
    assert run_python(script).stdout == "False\n"
    assert run_python(script).stdout == "True\n"
    assert run_python(script, XLA_FLAGS="--xla_cpu_enable_fast_math=true").stdout == "False\n"


def test_another_build_of_the_library_does_not_use_the_entry(cpu, cache, monkeypatch):
    assert [cpu.compile(DOUBLE, cache=cache).from_cache for _ in range(2)] == [False, True]
    monkeypatch.setattr(Build, "digest", lambda *_: "other")
    assert not cpu.compile(DOUBLE, cache=cache).from_cache


@pytest.mark.parametrize("damage", [lambda x, _: x[:-9], lambda *_: b"", lambda _, other: other])
def test_a_damaged_entry_is_compiled_again(cpu, cache, damage):
    cpu.compile(DOUBLE.replace("add", "multiply"), cache=cache)
    other = max((path.read_bytes() for path in entries(cache)), key=len)
    cpu.compile(DOUBLE, cache=cache)
    for path in entries(cache):
        path.write_bytes(damage(path.read_bytes(), other))
    for expected in (False, True):
        exe = cpu.compile(DOUBLE, cache=cache)
        assert (exe.from_cache, np.asarray(exe(X)[0]).tolist()) == (expected, list(2 * X))


@pytest.mark.filterwarnings("error")
def test_concurrent_writers_in_a_cache_that_is_too_small(cpu, tmp_path):
    cache = CompileCache(tmp_path, 3 * len(cpu.compile(DOUBLE).serialize()))

    def work(n):
        return np.asarray(cpu.compile(program(f"{n}xf32"), cache=cache)(X[:n])[0])[-1]

    sizes = [2, 3, 4, 5, 6] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, sizes)) == [2 * (n - 1) for n in sizes]
    assert 0 < sum(path.stat().st_size for path in entries(cache)) <= cache.size


def test_the_least_recently_used_entry_is_evicted_first(tmp_path):
    cache = CompileCache(tmp_path, "2.5kB")
    for age, key in enumerate("ab"):
        cache._put(key, {}, bytes(1000))
        os.utime(cache.folder / f"{key}.entry", (age, age))
    for name in (".abandoned.partial", "notes.txt"):
        (cache.folder / name).touch()
        os.utime(cache.folder / name, (0, 0))
    assert cache._get("a")
    cache._put("c", {}, bytes(1000))
    assert [path.name for path in entries(cache)] == ["a.entry", "c.entry", "notes.txt"]


def test_a_folder_that_others_can_enter_is_not_trusted(cpu, cache):
    cpu.compile(DOUBLE, cache=cache)
    for path in (cache.folder.parent, cache.folder, *entries(cache)):
        assert path.stat().st_mode & 0o077 == 0
    cache.folder.chmod(0o777)
    with pytest.warns(UserWarning, match="not private"):
        assert not cpu.compile(DOUBLE, cache=cache).from_cache


def test_a_program_that_cannot_be_cached_still_runs(cpu, fake, cache, tmp_path):
    (tmp_path / "file").touch()
    for client, where, reason in [
        (cpu, tmp_path / "file" / "cache", "Not a directory"),
        (cpu, CompileCache(tmp_path, 500), "size is 500"),
        (xlaplug.create_client(fake), cache, "no PJRT_Executable_Serialize"),
    ]:
        with pytest.warns(UserWarning, match=reason):
            assert client.compile(DOUBLE, cache=where)(X)[0].shape == (8,)


def test_sizes(monkeypatch):
    for text, size in {"500": 500, "1.5 MB": 1_500_000, "2GiB": 2**31, "3g": 3 * 10**9}.items():
        monkeypatch.setenv("XLAPLUG_CACHE_SIZE", text)
        assert CompileCache().size == size
    for wrong in (0, -1, "lots", "_"):
        with pytest.raises(errors.InvalidArgumentError, match="500MB"):
            CompileCache(size=wrong)
    monkeypatch.setenv("XLAPLUG_CACHE_SIZE", "lots")
    with pytest.raises(errors.InvalidArgumentError) as raised:
        CompileCache()
    assert raised.value.variable == "XLAPLUG_CACHE_SIZE"


def test_hits_and_misses_are_logged(cache, caplog):
    with caplog.at_level("DEBUG", "xlaplug"):
        client = xlaplug.create_client("cpu", {"cpu_device_count": 2})
        for _ in range(2):
            client.compile(DOUBLE, cache=cache)
    created, miss, hit = caplog.messages[-3:]
    assert created == "Created a client of cpu with 2 device(s)."
    assert miss.replace("does not have", "has") == hit != miss
