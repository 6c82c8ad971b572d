// The real plugin under the layer.
#pragma once

#include <optional>
#include <string>

#include "layer/functions.h"
#include "pjrt/api.h"

namespace xlaplug::layer {

inline constexpr size_t kMaxPlugins = 8;

struct Plugin {
  using Function = PJRT_Error*(void*);

  // Returns null if the table does not have the function.
  Function* At(size_t function) const {
    const size_t offset = kFirstSlot + function * sizeof(void*);
    Function* found = nullptr;
    if (offset + sizeof(found) <= TableSize(*table)) {
      std::memcpy(&found, reinterpret_cast<const char*>(table) + offset, sizeof(found));
    }
    return found;
  }

  PJRT_Error* Call(size_t function, void* args) const {
    if (function > XLAPLUG_INDEX(PJRT_Error_Message)) return At(function)(args);
    reinterpret_cast<void (*)(void*)>(reinterpret_cast<void (*)()>(At(function)))(args);
    return nullptr;
  }

  // Makes a call for the layer itself. The result is empty if the function is absent or fails.
  template <typename Args, typename Signature, typename Fill>
  std::optional<Args> TryCall(Slot<Args, Signature> slot, Fill fill) const {
    const size_t function = (slot.offset - kFirstSlot) / sizeof(void*);
    if (At(function) == nullptr) return std::nullopt;
    Padded<Args> args;
    fill(args.fields);
    PJRT_Error* error = Call(function, &args);
    if (error == nullptr) return args.fields;
    Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
    return std::nullopt;
  }

  // Every Destroy function takes the handle and nothing else.
  void Destroy(size_t function, void* handle) const {
    if (At(function) == nullptr) return;
    Padded<PJRT_Error_Destroy_Args> args;
    args.fields.error = static_cast<PJRT_Error*>(handle);
    if (PJRT_Error* error = Call(function, &args))
      Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
  }

  const PJRT_Api* table;
  std::string path;
  int number;
};

}  // namespace xlaplug::layer
