"""Decodes XLA's messages with the descriptors that are compiled into one of XLA's libraries."""

import mmap

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError


def compile_options_class(library):
    pool = descriptor_pool.DescriptorPool()
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
        _add(pool, code, "xla/pjrt/proto/compile_options.proto", set())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("xla.CompileOptionsProto"))


def _add(pool, code, name, added):
    added.add(name)
    descriptor = _descriptor(code, name)
    for needed in descriptor.dependency:
        if needed not in added:
            _add(pool, code, needed, added)
    pool.Add(descriptor)


def _descriptor(code, name):
    """A descriptor starts with its file's name. Its size is not stored, but a zero byte ends it."""
    start = end = code.find(
        descriptor_pb2.FileDescriptorProto(name=name).SerializeToString() + b"\x12"
    )
    assert start >= 0, f"The library has no descriptor of {name}."
    while True:
        end = code.find(b"\0", end + 1)
        try:
            return descriptor_pb2.FileDescriptorProto.FromString(code[start:end])
        except DecodeError:
            continue


def fields_of(message):
    """Return each field that is set, by its name, with nested messages flattened."""
    found = {}
    for field, value in message.ListFields():
        if field.name in ("executable_build_options", "debug_options"):
            found |= fields_of(value)
        else:
            only = type(message)(**{field.name: value})
            found[field.name] = text_format.MessageToString(only, as_one_line=True)
    return found
