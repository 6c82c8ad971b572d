// Pads structs, because a plugin rejects one that is shorter than its own but accepts a longer one.
#pragma once

#include "layer/plugin.h"

namespace xlaplug::layer {

// Calls a function, with zeros for the fields that the caller's version lacks if it is declared.
PJRT_Error* CallPadded(const Plugin& plugin, size_t function, void* args);

}  // namespace xlaplug::layer
