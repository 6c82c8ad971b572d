#pragma once

#include <dlfcn.h>

#include <cstdlib>

namespace xlaplug::layer {

// The handler may run twice. xlaplug skips the C library's handlers if a client outlives Python, so
// Python must call it too.
inline void RunAtExit(void (*handler)()) {
  std::atexit(handler);
  const auto is_running = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  const auto at_exit = reinterpret_cast<int (*)(void (*)())>(dlsym(RTLD_DEFAULT, "Py_AtExit"));
  if (is_running && at_exit && is_running()) at_exit(handler);
}

}  // namespace xlaplug::layer
