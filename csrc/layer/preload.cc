// Under LD_PRELOAD, this library puts the layer in front of every plugin that a program loads. It
// uses only libc and loads the layer late, so that the program keeps its own C++ runtime.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <atomic>
#include <initializer_list>
#include <utility>

#include "message.h"

#define XLAPLUG_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using Lookup = void*(void*, const char*);
using Entry = const void*();
using Wrap = const void*(const void*, const void*);

constexpr char kEntryName[] = "GetPjrtApi";

Lookup* RealLookup() {
  static std::atomic<void*> real = nullptr;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", version);
  }
  return reinterpret_cast<Lookup*>(real.load());
}

const void* ThroughLayer(void* entry) {
  const void* table = reinterpret_cast<Entry*>(entry)();
  constexpr char kLayer[] = "/libxlaplug_layer.so";
  char path[PATH_MAX + sizeof(kLayer)];
  Dl_info self;
  void* layer = nullptr;
  if (dladdr(reinterpret_cast<void*>(ThroughLayer), &self) && realpath(self.dli_fname, path)) {
    strcpy(strrchr(path, '/'), kLayer);
    layer = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  if (layer != nullptr) {
    return reinterpret_cast<Wrap*>(RealLookup()(layer, "XlaplugLayerWrap"))(table, entry);
  }
  const char* reason = dlerror();
  xlaplug::layer::PrintMessage("the layer cannot be loaded: %s", reason ? reason : "it was moved");
  return table;
}

// GetPjrtApi takes no argument, so each plugin needs its own trampoline.
constexpr size_t kMaxEntries = 32;
std::atomic<void*> entries[kMaxEntries];

template <size_t kNumber>
const void* Trampoline() {
  return ThroughLayer(entries[kNumber]);
}

template <size_t... kNumbers>
void* TrampolineFor(void* entry, std::index_sequence<kNumbers...>) {
  static constexpr Entry* kTrampolines[] = {Trampoline<kNumbers>...};
  for (size_t i = 0; i < kMaxEntries; ++i) {
    void* known = nullptr;
    if (entries[i].compare_exchange_strong(known, entry) || known == entry) {
      return reinterpret_cast<void*>(kTrampolines[i]);
    }
  }
  return entry;
}

[[gnu::noinline]] void* LookUpEntry(void* library) {
  // The default search would find this library's own GetPjrtApi.
  void* entry = RealLookup()(library == RTLD_DEFAULT ? RTLD_NEXT : library, kEntryName);
  return entry ? TrampolineFor(entry, std::make_index_sequence<kMaxEntries>()) : nullptr;
}

}  // namespace

XLAPLUG_EXPORT void* dlsym(void* __restrict library, const char* __restrict name) noexcept {
  if (library != RTLD_NEXT && strcmp(name, kEntryName) == 0) return LookUpEntry(library);
  // This must be a tail call, because RTLD_NEXT and RTLD_DEFAULT depend on the return address.
  return RealLookup()(library, name);
}

// This intercepts the call in a program that is linked against its plugin.
XLAPLUG_EXPORT const void* GetPjrtApi() {
  // A plugin that calls its own GetPjrtApi, or a dependency's, also arrives here and must get that.
  Dl_info caller;
  void* library = nullptr;
  if (dladdr(__builtin_return_address(0), &caller)) {
    library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }
  void* entry = library ? RealLookup()(library, kEntryName) : nullptr;
  Dl_info found, self;
  dladdr(reinterpret_cast<void*>(ThroughLayer), &self);
  if (entry == nullptr || (dladdr(entry, &found) && found.dli_fbase == self.dli_fbase)) {
    entry = RealLookup()(RTLD_NEXT, kEntryName);
  } else if (found.dli_fbase == caller.dli_fbase) {
    return reinterpret_cast<Entry*>(entry)();
  }
  return entry ? ThroughLayer(entry) : nullptr;
}
