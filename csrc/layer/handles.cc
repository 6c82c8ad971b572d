#include "layer/handles.h"

#include <algorithm>
#include <utility>

#include "layer/recorder.h"

namespace xlaplug::layer {
namespace {

size_t HowManyToHoldBack(size_t destroyer) {
  const bool is_light = destroyer == XLAPLUG_INDEX(PJRT_Buffer_Destroy) ||
                        destroyer == XLAPLUG_INDEX(PJRT_Event_Destroy) ||
                        destroyer == XLAPLUG_INDEX(PJRT_Error_Destroy);
  return is_light ? 16384 : 16;
}

void CountLive(size_t maker, int change) {
  if (Recorder* recorder = Recorder::Get()) recorder->totals(maker).live += change;
}

}  // namespace

void Handles::Made(void* handle, size_t maker) {
  if (handle == nullptr) return;
  std::lock_guard lock(mutex_);
  // A plugin that counts references may hand out one address again and again.
  destroyers_.erase(handle);
  destroyed_clients_.erase(handle);
  makers_.emplace(handle, maker);
  CountLive(maker, +1);
}

bool Handles::Forget(void* handle) {
  std::lock_guard lock(mutex_);
  if (auto made = makers_.extract(handle)) CountLive(made.mapped(), -1);
  return makers_.find(handle) == makers_.end();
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
  // The memory must not be held back with the handle.
  const auto free_memory = [&] {
    return plugin_.Ask(XLAPLUG_SLOT(PJRT_Buffer_Delete),
                       [&](auto& args) { args.buffer = static_cast<PJRT_Buffer*>(handle); });
  };
  if (!Forget(handle) || (destroyer == XLAPLUG_INDEX(PJRT_Buffer_Destroy) && !free_memory())) {
    return plugin_.Destroy(destroyer, handle);
  }
  std::unique_lock lock(mutex_);
  std::deque<void*>& queue = held_back_[destroyer];
  destroyers_[handle] = destroyer;
  queue.push_back(handle);
  if (queue.size() <= HowManyToHoldBack(destroyer)) return;
  void* due = queue.front();
  queue.pop_front();
  destroyers_.erase(due);
  Release(lock, [&] { plugin_.Destroy(destroyer, due); });
}

void Handles::RetireClient(void* client) {
  const bool was_last_owner = Forget(client);
  std::unique_lock lock(mutex_);
  if (was_last_owner) destroyed_clients_.insert(client);
  destroyers_.clear();
  const auto due = std::exchange(held_back_, {});
  const uint64_t earlier = release_count_;
  Release(lock, [&] {
    for (const auto& [destroyer, queue] : due) {
      for (void* handle : queue) plugin_.Destroy(destroyer, handle);
    }
  });
  // Another thread may still be destroying this client's handles. The wait is bounded, since a
  // callback of theirs may need a lock that the caller holds, such as Python's.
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
  for (const auto& [handle, maker] : makers_) ++counts[maker];
  return counts;
}

}  // namespace xlaplug::layer
