#pragma once

#include <memory>

#include "pjrt/key_value_store.h"
#include "python/bindings.h"

namespace xlaplug::python {

// `bridge` is None or a StoreBridge, whose methods return a status code, bytes and a failed rank.
std::shared_ptr<KeyValueStore> ToStore(py::object bridge);

}  // namespace xlaplug::python
