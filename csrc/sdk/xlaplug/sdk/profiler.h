// A profiler extension that reports no device events. Without the extension, torch_xla crashes when
// its profiler starts. A plugin with a real profiler replaces the table's extension_start.
#pragma once

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk::detail {

struct ProfilerData {
  size_t struct_size;
  void* profiler;
  const uint8_t* bytes;
  size_t size;
};

// JAX 0.10 crashes on a table with more functions than these.
struct ProfilerTable {
  using Function = void* (*)(void* args);
  static void* Succeed(void*) { return nullptr; }
  static void* CollectNothing(ProfilerData* data) {
    data->bytes = nullptr;
    data->size = 0;
    return nullptr;
  }

  size_t struct_size = sizeof(ProfilerTable);
  void* reserved = nullptr;
  // These three read an error, and no function here returns one.
  Function error_functions[3] = {Succeed, Succeed, Succeed};
  Function create = Succeed, destroy = Succeed, start = Succeed, stop = Succeed;
  void* (*collect)(ProfilerData*) = CollectNothing;
};

inline PJRT_Extension_Base* EmptyProfiler() {
  static ProfilerTable functions;
  static struct {
    PJRT_Extension_Base base = {sizeof(*this), PJRT_Extension_Type_Profiler, nullptr};
    ProfilerTable* table = &functions;
    int64_t trace_context = 0;
  } extension;
  return &extension.base;
}

}  // namespace xlaplug::sdk::detail
