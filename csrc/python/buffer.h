// xlaplug.Buffer is a plain CPython type, because a program may return hundreds of buffers, and
// creating a pybind11 instance costs several times as much as all other work on a buffer.
#pragma once

#include <pybind11/pybind11.h>

#include "pjrt/buffer.h"

namespace xlaplug::python {

void BindBuffer(pybind11::module_& module);

pybind11::object WrapBuffer(Buffer buffer);

// If `object` is not an xlaplug.Buffer, AsBuffer returns null and ToBuffer throws.
Buffer* AsBuffer(pybind11::handle object);
Buffer& ToBuffer(pybind11::handle object);

}  // namespace xlaplug::python
