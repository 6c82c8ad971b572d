// Which handles are alive, and which were destroyed.
//
// A plugin may give a freed address to its next handle, even inside an extension, where the layer
// cannot see it. So the latest destroyed handles are held back from the plugin for a while. One of
// those that turns up again is certainly a fault, and the plugin can survive it.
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

  void Made(void* handle, size_t maker);
  // Destroys it in the plugin, now or later. `destroyer` is one of the Destroy functions.
  void Retire(void* handle, size_t destroyer);
  // Call it before the plugin destroys the client.
  void RetireClient(void* client);

  // The function that destroyed it, if it is held back.
  std::optional<size_t> DestroyerOf(void* handle);
  bool IsDestroyedClient(void* client);
  // Live handles, counted by the function that made them.
  std::map<size_t, size_t> Live();

 private:
  // False while others still own the same address.
  bool Forget(void* handle);
  // Runs `destroy` without the lock, on handles that have left `held_back_`.
  template <typename Destroy>
  void Release(std::unique_lock<std::mutex>& lock, Destroy destroy);

  const Plugin& plugin_;
  std::mutex mutex_;
  std::unordered_multimap<void*, size_t> makers_;
  std::unordered_map<void*, size_t> destroyers_;
  std::map<size_t, std::deque<void*>> held_back_;
  std::set<void*> destroyed_clients_;
  // The releases under way, by their numbers.
  std::map<uint64_t, std::thread::id> releasing_;
  uint64_t release_count_ = 0;
  std::condition_variable released_;
};

}  // namespace xlaplug::layer
