// xlaplug.Buffer is a plain CPython type, because a program may return hundreds of buffers, and
// creating a pybind11 instance costs several times as much as all other work on a buffer.
#pragma once

#include "pjrt/buffer.h"
#include "python/bindings.h"

namespace xlaplug::python {

py::object WrapBuffer(Buffer&& buffer);

// If `object` is not an xlaplug.Buffer, AsBuffer returns null and ToBuffer throws.
Buffer* AsBuffer(py::handle object);
Buffer& ToBuffer(py::handle object);

}  // namespace xlaplug::python
