#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "pjrt/key_value_store.h"

namespace xlaplug::python {

// `bridge` is None, or has get, try_get and put, which return a status code and bytes.
std::shared_ptr<KeyValueStore> ToStore(pybind11::object bridge);

}  // namespace xlaplug::python
