// A plugin that forwards to the library in RECORDER_LIBRARY, and writes the options of each compile
// to the file RECORDER_OUTPUT. If RECORDER_PLATFORM is set, its clients have that platform name.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "pjrt_c_api.h"

namespace {

const PJRT_Api* real;

PJRT_Error* Compile(PJRT_Client_Compile_Args* args) {
  std::ofstream(std::getenv("RECORDER_OUTPUT"), std::ios::binary)
      .write(args->compile_options, args->compile_options_size);
  return real->PJRT_Client_Compile(args);
}

PJRT_Error* PlatformName(PJRT_Client_PlatformName_Args* args) {
  args->platform_name = std::getenv("RECORDER_PLATFORM");
  args->platform_name_size = std::strlen(args->platform_name);
  return nullptr;
}

PJRT_Api* MakeTable() {
  void* library = dlopen(std::getenv("RECORDER_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  // The library's table may be longer than the header's.
  auto* table = static_cast<PJRT_Api*>(std::malloc(real->struct_size));
  std::memcpy(table, real, real->struct_size);
  table->PJRT_Client_Compile = Compile;
  if (std::getenv("RECORDER_PLATFORM")) table->PJRT_Client_PlatformName = PlatformName;
  return table;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api* table = MakeTable();
  return table;
}
