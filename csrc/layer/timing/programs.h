// Asks a plugin what an executable is called and where it runs.
#pragma once

#include <string_view>

#include "layer/plugin.h"
#include "layer/timing/timeline.h"

namespace xlaplug::layer {

// `code` tells programs apart that have neither a name of their own nor a fingerprint.
uint16_t ProgramOf(Timeline& timeline, const Plugin& plugin, PJRT_Executable* executable,
                   std::string_view code);

// `device` may be null, and `row` then stands for it.
uint16_t DeviceOf(Timeline& timeline, const Plugin& plugin, PJRT_Device* device, size_t row);

// Also gives the placement to the timeline.
std::shared_ptr<const Placement> Place(Timeline& timeline, const Plugin& plugin,
                                       PJRT_LoadedExecutable* loaded, std::string_view code);

}  // namespace xlaplug::layer
