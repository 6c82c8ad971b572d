// Tracks which handles are alive and which were destroyed.
//
// A plugin may reuse a freed address for its next handle, even inside an extension, where the layer
// cannot see it. So the layer keeps the latest destroyed handles in quarantine before it lets the
// plugin destroy them. Any use of such a handle is certainly a bug, and cannot crash the plugin.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <unordered_map>

#include "layer/plugin.h"

namespace xlaplug::layer {

class Handles {
 public:
  explicit Handles(const Plugin& plugin) : plugin_(plugin) {}

  void Add(void* handle, size_t creator);
  // Returns false while the same address has other owners.
  bool Forget(void* handle);
  // Destroys the handle in the plugin, now or later. `destroyer` is one of the Destroy functions.
  void Retire(void* handle, size_t destroyer);
  // Call this before the plugin destroys the client.
  void RetireClient(void* client);

  // Returns the function that destroyed the handle, if the handle is in quarantine.
  std::optional<size_t> DestroyerOf(void* handle);
  bool IsDestroyedClient(void* client);
  // Returns the number of live handles for each function that created some.
  std::map<size_t, size_t> Live();

 private:
  // Runs `destroy` without the lock, on handles that have left the quarantine.
  template <typename Destroy>
  void Release(std::unique_lock<std::mutex>& lock, Destroy destroy);

  const Plugin& plugin_;
  std::mutex mutex_;
  std::unordered_multimap<void*, size_t> creators_;
  std::unordered_map<void*, size_t> destroyers_;
  std::map<size_t, std::deque<void*>> quarantine_;
  std::set<void*> destroyed_clients_;
  // The thread of each release that is in progress, by the release's number.
  std::map<uint64_t, std::thread::id> releasing_;
  uint64_t release_count_ = 0;
  std::condition_variable released_;
};

}  // namespace xlaplug::layer
