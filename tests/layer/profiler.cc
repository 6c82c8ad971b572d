// Gives the plugin in $REAL_PLUGIN a profiler that follows the extension's documentation: it allows
// one session, and gives its data in two calls. The data is the file $XSPACE.
#include "xlaplug/sdk/profiler.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <utility>

namespace {

using xlaplug::sdk::detail::ProfilerData;
using xlaplug::sdk::detail::ProfilerTable;

char refusal[] = "no permission to profile";
bool is_running = false;

void* ReadError(void* args) {
  static_cast<const char**>(args)[3] = refusal;
  static_cast<size_t*>(args)[4] = std::strlen(refusal);
  return nullptr;
}

void* Start(void*) {
  if (std::getenv("REFUSE")) return refusal;
  if (std::exchange(is_running, true)) std::abort();
  return nullptr;
}

void* Stop(void*) {
  if (!std::exchange(is_running, false)) std::abort();
  return nullptr;
}

void* Collect(ProfilerData* args) {
  std::ifstream file(std::getenv("XSPACE"), std::ios::binary);
  const std::string data(std::istreambuf_iterator<char>(file), {});
  args->size = data.size();
  if (args->bytes) std::memcpy(const_cast<uint8_t*>(args->bytes), data.data(), data.size());
  return nullptr;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api table = [] {
    // This lookup is not intercepted, so the layer sees only one plugin.
    const auto look_up = reinterpret_cast<void* (*)(void*, const char*)>(
        dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym"));
    void* entry = look_up(dlopen(std::getenv("REAL_PLUGIN"), RTLD_NOW), "GetPjrtApi");
    PJRT_Api copy = *reinterpret_cast<const PJRT_Api* (*)()>(entry)();
    copy.extension_start = xlaplug::sdk::detail::EmptyProfiler();
    ProfilerTable& functions = **reinterpret_cast<ProfilerTable**>(copy.extension_start + 1);
    functions.error_functions[1] = ReadError;
    functions.start = Start;
    functions.stop = Stop;
    functions.collect = Collect;
    return copy;
  }();
  return &table;
}
