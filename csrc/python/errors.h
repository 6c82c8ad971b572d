#pragma once

#include <pybind11/pybind11.h>

namespace xlaplug::python {

void RegisterErrorTranslator();

// Call only while an exception is being handled.
void RaiseCurrentException() noexcept;

// For functions that CPython calls directly, where no C++ exception may escape.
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
