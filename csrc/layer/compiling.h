// Turns off a kernel of XLA's CPU compiler that gives wrong results, whichever framework calls it.
#pragma once

#include "layer/plugin.h"

namespace xlaplug::layer {

// Calls PJRT_Client_Compile. `args` must have the size that the header declares.
PJRT_Error* Compile(const Plugin& plugin, PJRT_Client_Compile_Args& args);

}  // namespace xlaplug::layer
