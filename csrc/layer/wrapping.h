#pragma once

#include "pjrt_c_api.h"

namespace xlaplug::layer {

// Returns a table that forwards to `table`, the same one each time. A table that is already
// wrapped, or cannot be, is returned unchanged. `code` is any address in the plugin's library.
const PJRT_Api* Wrap(const PJRT_Api* table, const void* code);

}  // namespace xlaplug::layer
