// Runs a plugin's profiler for `xlaplug trace --profile`, and saves its data beside the records.
//
// A plugin allows one session at a time. So the layer stands in front of the extension, ends its
// own session while the program has one, and keeps a copy of the program's data instead.
#pragma once

#include "layer/plugin.h"

namespace xlaplug::layer {

bool IsProfilingEnabled();

// Returns the plugin's chain of extensions, with the layer's profiler first if the plugin has one.
PJRT_Extension_Base* InterposeProfiler(const Plugin& plugin);

// The session lasts while the plugin has a client, or until the process exits.
void ProfileNewClient(const Plugin& plugin, const void* client);
void ProfileClientEnd(const Plugin& plugin, const void* client);

}  // namespace xlaplug::layer
