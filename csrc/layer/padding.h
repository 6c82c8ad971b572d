// Compatibility: a plugin refuses a struct that is shorter than its own, and accepts a longer one.
#pragma once

#include "layer/plugin.h"

namespace xlaplug::layer {

// Fills in as zeros whatever the caller's version lacks, if the header declares the function.
PJRT_Error* CallPadded(const Plugin& plugin, size_t function, void* args);

}  // namespace xlaplug::layer
