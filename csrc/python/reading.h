// Reads a buffer's value. Each function first waits until the value is ready.
#pragma once

#include <pybind11/numpy.h>

#include "pjrt/buffer.h"

namespace xlaplug::python {

pybind11::array CopyToArray(const Buffer& buffer);

// Returns a read-only view of the memory of `buffer`, which is an xlaplug.Buffer.
pybind11::array ViewAsArray(pybind11::handle buffer);

struct Pinned {
  void* data;
  // This keeps the memory alive and at its address.
  pybind11::object holder;
};

// Throws SharingError unless the elements are in row-major order.
Pinned PinWhenReady(pybind11::handle buffer);

}  // namespace xlaplug::python
