"""What xlaplug knows about a library holds for every way of reaching that library."""

import ctypes

import pytest

import xlaplug
from support.fake import cxx
from xlaplug import errors


@pytest.fixture(scope="module")
def renamed_cpu(cpu_library, tmp_path_factory):
    """The CPU plugin under a file name that no plugin class recognizes."""
    folder = tmp_path_factory.mktemp("renamed")
    (folder / "other.cc").write_text(f"""
        #include <dlfcn.h>
        extern "C" void* GetPjrtApi() {{
          return ((void* (*)())dlsym(dlopen("{cpu_library}", RTLD_NOW), "GetPjrtApi"))();
        }}""")
    cxx("-shared", folder / "other.cc", "-ldl", "-o", folder / "libother.so")
    return folder / "libother.so"


def test_a_library_is_loaded_and_logged_once(fake, caplog, tmp_path):
    (tmp_path / "link.so").symlink_to(fake)
    with caplog.at_level("DEBUG", "xlaplug"):
        xlaplug.create_client(fake)
        xlaplug.create_client(tmp_path / "link.so")
    (line,) = (x for x in caplog.messages if x.startswith("Loaded"))
    assert line.startswith(f"Loaded {fake}, which has PJRT API 0.")


def test_a_forwarding_library_shares_its_handlers(cpu, renamed_cpu, handlers):
    library, other = ctypes.CDLL(handlers), xlaplug.create_client(renamed_cpu)
    for client in (cpu, other):
        client.register_ffi_handler("shared", library.AddOne)
    with pytest.raises(errors.AlreadyExistsError):
        other.register_ffi_handler("shared", library.Gate)
