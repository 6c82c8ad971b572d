#include "pjrt/registry.h"

#include <dlfcn.h>
#include <pthread.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "pjrt/elf_check.h"

namespace xlaplug {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Library*> by_path;
  // Hard links are different real paths to one library, which must be initialized only once.
  std::map<const PJRT_Api*, Library*> by_table;
};

// The registry is never destroyed, so that a client may outlive the static destructors.
Registry& GetRegistry() {
  static Registry* registry = [] {
    // A forked child must not inherit a lock that another thread holds.
    auto unlock = [] { GetRegistry().mutex.unlock(); };
    pthread_atfork([] { GetRegistry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *registry;
}

const PJRT_Api* OpenTable(const std::string& path) {
  CheckElfFile(path);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string message = dlerror();
    throw LoadError(path, message,
                    "Install the libraries that it needs, or add their folder to "
                    "LD_LIBRARY_PATH; `ldd -r` on it lists all that is missing.",
                    message);
  }
  void* entry = dlsym(handle, "GetPjrtApi");
  if (entry == nullptr) {
    throw LoadError(
        path, "it does not export GetPjrtApi, so it is not a PJRT plugin",
        "Choose one from `xlaplug list`, or if it is yours, export that function as extern \"C\".");
  }
  return reinterpret_cast<const PJRT_Api* (*)()>(entry)();
}

}  // namespace

Library& LoadLibrary(const std::string& path) {
  // Resolve symlinks, or the plugin's $ORIGIN would not lead to the libraries beside it.
  std::error_code failure;
  const std::string real_path = std::filesystem::canonical(path, failure);
  if (failure) {
    throw LoadError(path, failure.message(),
                    "Check the path; `xlaplug list` shows the plugins that are installed.");
  }

  Registry& registry = GetRegistry();
  {
    std::lock_guard lock(registry.mutex);
    auto known = registry.by_path.find(real_path);
    if (known != registry.by_path.end()) return *known->second;
  }
  // The lock is not held here, because the library's constructors may fork.
  Api api(OpenTable(real_path), real_path);

  std::lock_guard lock(registry.mutex);
  Library*& library = registry.by_table[&api.table()];
  if (library == nullptr) library = new Library(api);
  registry.by_path[real_path] = library;
  return *library;
}

}  // namespace xlaplug
