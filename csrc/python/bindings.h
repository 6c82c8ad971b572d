// Every file gets pybind11 from here, because all of them must see the same type conversions.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;

namespace xlaplug::python {

void BindLibrary(py::module_& module);
void BindBuffer(py::module_& module);
void BindBufferFacts(py::module_& module);
void BindCallable(py::module_& module);
void BindClient(py::module_& module);
void BindCompiled(py::module_& module);
void BindDlpack(py::module_& module);
void BindGathering(py::module_& module);
void BindLoading(py::module_& module);
void BindPlainPut(py::module_& module);
void BindReadyQueue(py::module_& module);
void BindTransfers(py::module_& module);

}  // namespace xlaplug::python
