// Custom calls: native functions that a program calls through XLA's foreign function interface.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "pjrt/client.h"

namespace xlaplug {

// A plugin reports success even when it rejects the handler, so the caller must verify the result.
void RegisterFfiHandler(const Client& client, std::string_view name, void* handler);

struct FfiVersions {
  std::optional<std::pair<int, int>> handler;
  std::optional<std::pair<int, int>> plugin;
};

// Returns the FFI versions of the handler and the plugin. No usable handler stays registered.
FfiVersions QueryFfiVersions(const Client& client, void* handler);

}  // namespace xlaplug
