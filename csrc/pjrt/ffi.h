// Custom calls: native functions that a program calls through XLA's foreign function interface.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "pjrt/client.h"

namespace xlaplug {

// A plugin reports success even when it turns the handler down, so the caller has to verify.
void RegisterFfiHandler(const Client& client, std::string_view name, void* handler);

struct FfiVersions {
  std::optional<std::pair<int, int>> handler;
  std::optional<std::pair<int, int>> plugin;
};

// What each side states when they meet. It leaves no usable handler registered.
FfiVersions AskFfiVersions(const Client& client, void* handler);

}  // namespace xlaplug
