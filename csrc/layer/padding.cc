#include "layer/padding.h"

#include "layer/corrections.h"

namespace xlaplug::layer {
namespace {

// Room for the extra fields of a plugin that is newer than the header.
constexpr size_t kTail = 128;

constexpr size_t LongestDeclared() {
  size_t longest = PJRT_ExecuteOptions_STRUCT_SIZE;
  for (const Declared& function : kDeclared) longest = std::max(longest, function.struct_size);
  return longest;
}

class PaddedCopy {
 public:
  PaddedCopy(const void* original, size_t size, size_t wanted) {
    std::memcpy(bytes_, original, size);
    std::memset(bytes_ + size, 0, wanted - size);
    std::memcpy(bytes_, &wanted, sizeof(wanted));
  }

  void* get() { return bytes_; }

  // Copies the outputs back, and leaves the caller's struct_size unchanged.
  void CopyTo(void* original, size_t size) const {
    constexpr size_t kSkipped = sizeof(size_t);
    std::memcpy(static_cast<char*>(original) + kSkipped, bytes_ + kSkipped, size - kSkipped);
  }

 private:
  alignas(std::max_align_t) unsigned char bytes_[LongestDeclared() + kTail];
};

size_t PaddedSize(const Plugin& plugin, size_t declared) {
  return declared + (plugin.table->pjrt_api_version.minor_version > PJRT_API_MINOR ? kTail : 0);
}

PJRT_Error* CallWithOptions(const Plugin& plugin, size_t function, void* args) {
  if (function == XLAPLUG_INDEX(PJRT_Client_Compile)) {
    return Compile(plugin, *static_cast<PJRT_Client_Compile_Args*>(args));
  }
  if (function == XLAPLUG_INDEX(PJRT_Executable_DeserializeAndLoad)) {
    return Deserialize(plugin, *static_cast<PJRT_Executable_DeserializeAndLoad_Args*>(args));
  }
  if (function != XLAPLUG_INDEX(PJRT_LoadedExecutable_Execute)) return plugin.Call(function, args);
  PJRT_ExecuteOptions*& options = static_cast<PJRT_LoadedExecutable_Execute_Args*>(args)->options;
  const size_t wanted = PaddedSize(plugin, PJRT_ExecuteOptions_STRUCT_SIZE);
  if (options == nullptr || SizeOf(options) >= wanted || SizeOf(options) < kOldestOptionsSize) {
    return plugin.Call(function, args);
  }
  PaddedCopy longer(options, SizeOf(options), wanted);
  struct Restore {
    ~Restore() { field = original; }
    PJRT_ExecuteOptions*& field;
    PJRT_ExecuteOptions* original;
  } restore = {options, options};
  options = static_cast<PJRT_ExecuteOptions*>(longer.get());
  return plugin.Call(function, args);
}

}  // namespace

PJRT_Error* CallPadded(const Plugin& plugin, size_t function, void* args) {
  // Arguments that are invalid in every version pass through, so that the plugin rejects them.
  if (function >= kDeclaredCount || args == nullptr || SizeOf(args) < OldestSize(function)) {
    return plugin.Call(function, args);
  }
  const size_t declared = kDeclared[function].struct_size;
  const size_t wanted = PaddedSize(plugin, declared);
  if (SizeOf(args) >= wanted) return CallWithOptions(plugin, function, args);

  const size_t size = WasUnderstated(function) ? std::max(SizeOf(args), declared) : SizeOf(args);
  PaddedCopy longer(args, size, wanted);
  PJRT_Error* error = CallWithOptions(plugin, function, longer.get());
  longer.CopyTo(args, size);
  return error;
}

}  // namespace xlaplug::layer
