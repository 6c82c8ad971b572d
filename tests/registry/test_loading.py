import os
import struct

import numpy as np
import pytest

import xlaplug
from support.environments import build_library
from support.fake import cxx
from support.processes import run_python
from support.programs import DOUBLE
from xlaplug import errors


def test_missing_library(tmp_path):
    with pytest.raises(errors.LoadError, match=r"absent\.so: No such file.*Check the path"):
        xlaplug.create_client(tmp_path / "absent.so")


@pytest.mark.parametrize("kept", [0, 3, 40, 100, 0.3, 0.6, -1])
def test_truncated_library(fake, kept):
    data = fake.path.read_bytes()
    fake.path.write_bytes(data[: int(kept * len(data)) if isinstance(kept, float) else kept])
    with pytest.raises(errors.LoadError, match=r"truncated.*Reinstall"):
        xlaplug.create_client(fake)


def test_truncated_real_library(cpu_library, tmp_path):
    with open(cpu_library, "rb") as whole:
        (tmp_path / "cut.so").write_bytes(whole.read(5 << 20))
    with pytest.raises(errors.LoadError, match="truncated"):
        xlaplug.create_client(tmp_path / "cut.so")


def test_text_file(tmp_path):
    (tmp_path / "pointer.so").write_text("version 1\noid sha256:0\n" * 9)
    with pytest.raises(errors.LoadError, match="not a shared library"):
        xlaplug.create_client(tmp_path / "pointer.so")


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_not_a_regular_file(tmp_path, make):
    make(tmp_path / "odd.so")
    with pytest.raises(errors.LoadError, match="not a regular file"):
        xlaplug.create_client(tmp_path / "odd.so")


def test_library_for_another_processor(fake):
    data = bytearray(fake.path.read_bytes())
    struct.pack_into("<H", data, 18, 243)
    fake.path.write_bytes(data)
    with pytest.raises(errors.LoadError, match="built for ELF machine 243"):
        xlaplug.create_client(fake)


def test_missing_dependency_names_both_libraries(tmp_path):
    (tmp_path / "empty.cc").touch()
    cxx("-shared", tmp_path / "empty.cc", "-o", tmp_path / "libgone.so")
    needs = ["-Wl,--no-as-needed", f"-L{tmp_path}", "-lgone"]
    cxx("-shared", tmp_path / "empty.cc", *needs, "-o", tmp_path / "needy.so")
    with pytest.raises(errors.LoadError, match=r"needy\.so: libgone\.so") as caught:
        xlaplug.create_client(tmp_path / "needy.so")
    assert caught.value._upstream.startswith("libgone.so: cannot open shared object file")
    assert "LD_LIBRARY_PATH" in caught.value.hint
    assert "LD_LIBRARY_PATH" not in caught.value.summary


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"ENTRY": "SomethingElse"}, "does not export GetPjrtApi"),
        ({"RESULT": "nullptr"}, "GetPjrtApi returned null"),
        ({"MAJOR": 1, "MINOR": 2}, r"API 1\.2 and xlaplug was built for 0\.\d+"),
        ({"TABLE_SIZE": 16}, "16 bytes, too short"),
        ({"MINOR": 56}, "an order that no other version has"),
    ],
)
def test_unusable_table(make_fake, macros, message):
    with pytest.raises(errors.LoadError, match=message):
        xlaplug.create_client(make_fake(**macros))


def test_short_table_fails_only_at_the_function_it_lacks(make_fake):
    size = "offsetof(PJRT_Api,PJRT_Client_Compile)"
    client = xlaplug.create_client(make_fake(TABLE_SIZE=size, MINOR=40))
    assert (client.platform_name, client.api_version) == ("fake", (0, 40))
    with pytest.raises(
        errors.UnimplementedError,
        match=r"no PJRT_Client_BufferFromHostBuffer: its function table ends.*0\.40.*for 0\.\d+",
    ):
        client.put(np.zeros(8, np.float32))


@pytest.mark.parametrize(("bytes_of_slot", "works"), [(7, False), (8, True)])
def test_the_end_of_a_slot_must_lie_in_the_table(make_fake, bytes_of_slot, works):
    size = f"offsetof(PJRT_Api,PJRT_Buffer_ReadyEvent)+{bytes_of_slot}"
    buffer = xlaplug.create_client(make_fake(TABLE_SIZE=size)).put(np.float32(1))
    if works:
        assert buffer.is_ready()
    else:
        with pytest.raises(errors.UnimplementedError, match="PJRT_Buffer_ReadyEvent"):
            buffer.is_ready()


def test_a_table_that_understates_its_size_is_read_by_its_version(cpu_library, tmp_path):
    def memory_use(minor):
        source = f"""
            #include <dlfcn.h>
            #include <string.h>
            static long table[100 + 5];
            void* GetPjrtApi() {{
              void* (*real)() = dlsym(dlopen("{cpu_library}", RTLD_NOW), "GetPjrtApi");
              memcpy(table, real(), sizeof(table));
              table[0] = 808;
              ((int*)table)[9] = {minor};
              return table;
            }}
        """
        library = build_library(tmp_path / f"libold{minor}.so", source)
        return xlaplug.create_client(library).compile(DOUBLE).memory_use()

    assert (memory_use(55).arguments, memory_use(39), memory_use(57)) == (32, None, None)


def test_plugin_newer_than_the_header_gets_long_zeroed_structs(make_fake):
    client = xlaplug.create_client(make_fake(MINOR=200, REQUIRED_TAIL=128))
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(client.compile(DOUBLE)(x)[0], x)


def test_initialized_once_through_every_name(fake, tmp_path):
    (tmp_path / "soft.so").symlink_to(fake)
    (tmp_path / "hard.so").hardlink_to(fake)
    for path in (fake, fake, tmp_path / "soft.so", tmp_path / "hard.so"):
        xlaplug.create_client(path)
    assert fake.control.FakeInitializeCalls() == 1


def test_failed_initialize_is_not_tried_again(fake, monkeypatch):
    monkeypatch.setenv("FAKE_PJRT_FAULT", "PJRT_Plugin_Initialize:10")
    for _ in range(2):
        with pytest.raises(errors.AbortedError, match="PJRT_Plugin_Initialize failed"):
            xlaplug.create_client(fake)
        monkeypatch.setenv("FAKE_PJRT_FAULT", "")
    assert fake.control.FakeInitializeCalls() == 0


def test_library_stays_loaded_and_private(fake):
    result = run_python(f"""
        import ctypes
        xlaplug.create_client("{fake}")
        print("{fake}" in open("/proc/self/maps").read(), hasattr(ctypes.CDLL(None), "GetPjrtApi"))
    """)
    assert result.stdout == "True False\n"


@pytest.mark.parametrize("folder", ["with space", "café [1]", "not-utf8-\udcff"])
def test_unusual_path(fake, tmp_path, folder):
    (tmp_path / folder).mkdir()
    assert (
        xlaplug.create_client(fake.path.rename(tmp_path / folder / "a.so")).platform_name == "fake"
    )


def test_object_file(tmp_path):
    (tmp_path / "empty.cc").touch()
    cxx("-c", tmp_path / "empty.cc", "-o", tmp_path / "empty.o")
    with pytest.raises(errors.LoadError, match="-shared"):
        xlaplug.create_client(tmp_path / "empty.o")
