// A buffer's value as a NumPy array. Each function waits for it.
#pragma once

#include <pybind11/numpy.h>

#include "pjrt/buffer.h"

namespace xlaplug::python {

pybind11::array CopyToArray(const Buffer& buffer);

// Read-only, on the memory of `buffer`, an xlaplug.Buffer.
pybind11::array ViewAsArray(pybind11::handle buffer);

struct Pinned {
  void* data;
  // Keeps the memory alive and in place.
  pybind11::object holder;
};

// Throws SharingError unless the elements lie in row-major order.
Pinned PinWhenReady(pybind11::handle buffer);

}  // namespace xlaplug::python
