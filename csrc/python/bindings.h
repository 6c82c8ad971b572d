#pragma once

#include <pybind11/pybind11.h>

namespace xlaplug::python {

void BindLibrary(pybind11::module_& module);
void BindClient(pybind11::module_& module);
void BindCompiled(pybind11::module_& module);
void BindDlpack(pybind11::module_& module);
void BindExecutable(pybind11::module_& module);
void BindTransfers(pybind11::module_& module);
void BindWaiting(pybind11::module_& module);

}  // namespace xlaplug::python
