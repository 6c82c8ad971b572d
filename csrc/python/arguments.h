// Reads the arguments of a function that CPython calls with its vectorcall protocol.
#pragma once

#include <array>

#include "python/bindings.h"

namespace xlaplug::python {

// Sets the `values` of the parameters that were given. Returns false if an argument fits none.
template <size_t N>
bool ReadArguments(const std::array<const char*, N>& parameters, PyObject* const* args,
                   size_t count, PyObject* names, std::array<PyObject*, N>& values) {
  if (count > N) return false;
  for (size_t i = 0; i < count; ++i) values[i] = args[i];
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    PyObject* name = PyTuple_GET_ITEM(names, i);
    size_t index = count;
    while (index < N && PyUnicode_CompareWithASCIIString(name, parameters[index]) != 0) ++index;
    if (index == N) return false;
    values[index] = args[count + i];
  }
  return true;
}

}  // namespace xlaplug::python
