// Reads a buffer's value. Each function first waits until the value is ready.
#pragma once

#include "pjrt/buffer.h"
#include "python/bindings.h"

namespace xlaplug::python {

py::array CopyToArray(const Buffer& buffer);

// Returns a read-only view of the memory of `buffer`, which is an xlaplug.Buffer.
py::array ViewAsArray(py::handle buffer);

struct Pinned {
  void* data;
  // This keeps the memory alive and at its address.
  py::object holder;
};

// Throws SharingError unless the elements are in row-major order.
Pinned PinWhenReady(py::handle buffer);

}  // namespace xlaplug::python
