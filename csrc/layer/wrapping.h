#pragma once

#include "pjrt_c_api.h"

namespace xlaplug::layer {

// A table that forwards to `table`, and is the same each time. One of the layer's own, or one that
// it cannot wrap, comes back as it is. `code` is any address in the plugin, to name it by.
const PJRT_Api* Wrap(const PJRT_Api* table, const void* code);

}  // namespace xlaplug::layer
