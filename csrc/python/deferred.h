// Python objects that a plugin keeps alive. Its threads must not wait for the GIL to drop them.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>

namespace xlaplug::python {

// A reference that may be dropped on any thread. The object is released soon afterwards.
std::shared_ptr<void> KeepAlive(pybind11::object object);

// Releases what has been dropped so far. Needs the GIL.
void ReleaseDropped();

void StopDeferringAtExit();

}  // namespace xlaplug::python
