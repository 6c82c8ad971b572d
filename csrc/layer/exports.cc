// The functions that libxlaplug_layer.so exports.
#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "layer/failing_plugin.h"
#include "layer/wrapping.h"

#define XLAPLUG_EXPORT extern "C" __attribute__((visibility("default")))

using xlaplug::layer::FailingPlugin;

// Wraps a table that the caller already has. `code` is any address in that plugin.
XLAPLUG_EXPORT const PJRT_Api* XlaplugLayerWrap(const PJRT_Api* table, const void* code) {
  return xlaplug::layer::Wrap(table, code);
}

XLAPLUG_EXPORT const PJRT_Api* XlaplugLayerOpen(const char* path) {
  // Resolve symlinks, or the plugin's $ORIGIN would not lead to the libraries beside it.
  char* real_path = realpath(path, nullptr);
  void* library = dlopen(real_path ? real_path : path, RTLD_NOW | RTLD_LOCAL);
  std::free(real_path);
  if (library != nullptr && dlsym(library, "XlaplugLayerOpen") != nullptr) {
    return FailingPlugin(path + std::string(" is the layer itself. Name a real plugin."));
  }
  void* entry = library ? dlsym(library, "GetPjrtApi") : nullptr;
  if (!entry) return FailingPlugin(dlerror() + std::string(". Name a PJRT plugin that loads."));
  const PJRT_Api* table = reinterpret_cast<const PJRT_Api* (*)()>(entry)();
  return table ? XlaplugLayerWrap(table, entry)
               : FailingPlugin(path + std::string(" returned a null table."));
}

// Reads the variable each time, so that a caller can change it to reach several plugins.
XLAPLUG_EXPORT const PJRT_Api* GetPjrtApi() {
  const char* path = std::getenv("XLAPLUG_LAYER_PLUGIN");
  if (path != nullptr && *path != '\0') return XlaplugLayerOpen(path);
  return FailingPlugin("Set XLAPLUG_LAYER_PLUGIN to the library that it should wrap.");
}
