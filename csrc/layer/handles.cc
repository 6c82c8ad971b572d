#include "layer/handles.h"

#include <algorithm>
#include <utility>

#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

size_t QuarantineSize(size_t destroyer) {
  const bool is_small = destroyer == XLAPLUG_INDEX(PJRT_Buffer_Destroy) ||
                        destroyer == XLAPLUG_INDEX(PJRT_Event_Destroy) ||
                        destroyer == XLAPLUG_INDEX(PJRT_Error_Destroy);
  return is_small ? 16384 : 16;
}

void CountLive(size_t creator, int change) {
  if (Recorder* recorder = Recorder::Get()) recorder->totals(creator).live += change;
}

}  // namespace

void Handles::Add(void* handle, size_t creator) {
  if (handle == nullptr) return;
  std::lock_guard lock(mutex_);
  // A plugin that counts references may return the same address many times.
  destroyers_.erase(handle);
  destroyed_clients_.erase(handle);
  creators_.emplace(handle, creator);
  CountLive(creator, +1);
}

bool Handles::Forget(void* handle) {
  std::lock_guard lock(mutex_);
  if (auto made = creators_.extract(handle)) CountLive(made.mapped(), -1);
  return creators_.find(handle) == creators_.end();
}

template <typename Destroy>
void Handles::Release(std::unique_lock<std::mutex>& lock, Destroy destroy) {
  const auto entry = releasing_.emplace(release_count_++, std::this_thread::get_id()).first;
  lock.unlock();
  destroy();
  lock.lock();
  releasing_.erase(entry);
  released_.notify_all();
}

void Handles::Retire(void* handle, size_t destroyer) {
  // A buffer's device memory is freed now, although its handle goes into quarantine.
  const auto free_memory = [&] {
    return plugin_.TryCall(XLAPLUG_SLOT(PJRT_Buffer_Delete),
                           [&](auto& args) { args.buffer = static_cast<PJRT_Buffer*>(handle); });
  };
  if (!Forget(handle) || (destroyer == XLAPLUG_INDEX(PJRT_Buffer_Destroy) && !free_memory())) {
    return plugin_.Destroy(destroyer, handle);
  }
  std::unique_lock lock(mutex_);
  std::deque<void*>& queue = quarantine_[destroyer];
  destroyers_[handle] = destroyer;
  queue.push_back(handle);
  if (queue.size() <= QuarantineSize(destroyer)) return;
  void* expired = queue.front();
  queue.pop_front();
  destroyers_.erase(expired);
  Release(lock, [&] { plugin_.Destroy(destroyer, expired); });
}

void Handles::RetireClient(void* client) {
  const bool was_last_owner = Forget(client);
  std::unique_lock lock(mutex_);
  if (was_last_owner) destroyed_clients_.insert(client);
  destroyers_.clear();
  const auto expired = std::exchange(quarantine_, {});
  const uint64_t earlier = release_count_;
  Release(lock, [&] {
    for (const auto& [destroyer, queue] : expired) {
      for (void* handle : queue) plugin_.Destroy(destroyer, handle);
    }
  });
  // Another thread may still be destroying this client's handles. The wait has a limit, because
  // their callbacks may need a lock that the caller holds, such as the GIL.
  released_.wait_for(lock, std::chrono::seconds(10), [&] {
    return std::all_of(releasing_.begin(), releasing_.lower_bound(earlier),
                       [](const auto& one) { return one.second == std::this_thread::get_id(); });
  });
}

std::optional<size_t> Handles::DestroyerOf(void* handle) {
  std::lock_guard lock(mutex_);
  const auto found = destroyers_.find(handle);
  return found == destroyers_.end() ? std::nullopt : std::optional(found->second);
}

bool Handles::IsDestroyedClient(void* client) {
  std::lock_guard lock(mutex_);
  return destroyed_clients_.count(client) != 0;
}

std::map<size_t, size_t> Handles::Live() {
  std::lock_guard lock(mutex_);
  std::map<size_t, size_t> counts;
  for (const auto& [handle, creator] : creators_) ++counts[creator];
  return counts;
}

}  // namespace xlaplug::layer
