// Keeps frameworks from the kernel that pjrt/xnnpack.h describes. `args` must have the size that
// the header declares.
#pragma once

#include "layer/plugin.h"

namespace xlaplug::layer {

PJRT_Error* Compile(const Plugin& plugin, PJRT_Client_Compile_Args& args);

// A framework's own cache may have a program that was compiled with the kernel.
PJRT_Error* Deserialize(const Plugin& plugin, PJRT_Executable_DeserializeAndLoad_Args& args);

}  // namespace xlaplug::layer
