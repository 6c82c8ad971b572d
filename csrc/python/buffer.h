// xlaplug.Buffer. It is a plain CPython type, because a program may return hundreds per call and
// making a pybind11 instance costs several times what the rest of the work on one does.
#pragma once

#include <pybind11/pybind11.h>

#include "pjrt/buffer.h"

namespace xlaplug::python {

void BindBuffer(pybind11::module_& module);

pybind11::object WrapBuffer(Buffer buffer);

// Null unless `object` is an xlaplug.Buffer.
Buffer* AsBuffer(pybind11::handle object);
// Throws unless it is.
Buffer& ToBuffer(pybind11::handle object);

}  // namespace xlaplug::python
