// Python objects that a plugin keeps alive. Its threads must not wait for the GIL to release them.
#pragma once

#include <memory>

#include "python/bindings.h"

namespace xlaplug::python {

// Returns a reference that any thread may drop. The object is released soon afterwards.
std::shared_ptr<void> KeepAlive(py::object object);

// Releases the objects that were dropped so far. The caller must hold the GIL.
void ReleaseDropped();

void StopDeferringAtExit();

}  // namespace xlaplug::python
