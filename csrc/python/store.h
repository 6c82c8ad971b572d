#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "pjrt/key_value_store.h"

namespace xlaplug::python {

// `bridge` is None or a StoreBridge, whose methods return a status code, bytes and a failed rank.
std::shared_ptr<KeyValueStore> ToStore(pybind11::object bridge);

}  // namespace xlaplug::python
