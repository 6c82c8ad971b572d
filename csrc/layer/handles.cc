#include "layer/handles.h"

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

void Handles::Retire(void* handle, size_t destroyer) {
  // The memory must not be held back with the handle.
  const auto free_memory = [&] {
    return plugin_.Ask(XLAPLUG_SLOT(PJRT_Buffer_Delete),
                       [&](auto& args) { args.buffer = static_cast<PJRT_Buffer*>(handle); });
  };
  if (!Forget(handle) || (destroyer == XLAPLUG_INDEX(PJRT_Buffer_Destroy) && !free_memory())) {
    return plugin_.Destroy(destroyer, handle);
  }
  void* due = nullptr;
  {
    std::lock_guard lock(mutex_);
    std::deque<void*>& queue = held_back_[destroyer];
    destroyers_[handle] = destroyer;
    queue.push_back(handle);
    if (queue.size() > HowManyToHoldBack(destroyer)) {
      due = queue.front();
      queue.pop_front();
      destroyers_.erase(due);
    }
  }
  if (due != nullptr) plugin_.Destroy(destroyer, due);
}

void Handles::RetireClient(void* client) {
  const bool was_last_owner = Forget(client);
  std::unique_lock lock(mutex_);
  if (was_last_owner) destroyed_clients_.insert(client);
  destroyers_.clear();
  const auto due = std::exchange(held_back_, {});
  lock.unlock();
  for (const auto& [destroyer, queue] : due) {
    for (void* handle : queue) plugin_.Destroy(destroyer, handle);
  }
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
