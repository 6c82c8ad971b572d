#pragma once

#include <pybind11/pybind11.h>

namespace xlaplug::python {

void BindLibrary(pybind11::module_& module);
void BindNet(pybind11::module_& module);
void BindClient(pybind11::module_& module);
void BindExecutable(pybind11::module_& module);

}  // namespace xlaplug::python
