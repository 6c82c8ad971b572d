#pragma once

#include <pybind11/pybind11.h>

namespace xlaplug::python {

void RegisterErrorTranslator();

// Call this only inside a catch block.
void RaiseCurrentException() noexcept;

// Wraps a function that CPython calls directly, from which no C++ exception may escape.
template <typename Body>
PyObject* Guarded(Body body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    RaiseCurrentException();
    return nullptr;
  }
}

}  // namespace xlaplug::python
