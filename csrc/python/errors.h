#pragma once

#include "python/bindings.h"

namespace xlaplug::python {

// Sets Python's current exception to the equivalent of a C++ one.
void RaiseException(std::exception_ptr thrown);

// Wraps a function that CPython calls directly, from which no C++ exception may escape.
template <typename Body>
PyObject* Guarded(Body body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    RaiseException(std::current_exception());
    return nullptr;
  }
}

}  // namespace xlaplug::python
