#include "pjrt/donated.h"

namespace xlaplug {

bool DonatedHandles::Keep(PJRT_Buffer* handle,
                          const std::shared_ptr<const Event>& program_end) noexcept {
  try {
    // In a forked child this throws, before it could wait for a lock that the parent held.
    if (program_end->IsReady()) return false;
    std::lock_guard lock(mutex_);
    by_program_[program_end].push_back(handle);
    is_empty_ = false;
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void DonatedHandles::DestroyFinished() {
  if (is_empty_.load(std::memory_order_relaxed)) return;
  api_.CheckProcess();
  decltype(by_program_) finished;
  {
    std::lock_guard lock(mutex_);
    for (auto next = by_program_.begin(); next != by_program_.end();) {
      const auto entry = next++;
      if (entry->first->IsReady()) finished.insert(by_program_.extract(entry));
    }
    is_empty_ = by_program_.empty();
  }
  for (const auto& entry : finished) Destroy(entry.second);
}

void DonatedHandles::DestroyAll() noexcept {
  for (const auto& entry : by_program_) Destroy(entry.second);
  by_program_.clear();
}

void DonatedHandles::Destroy(const std::vector<PJRT_Buffer*>& handles) const noexcept {
  for (PJRT_Buffer* handle : handles) {
    api_.Release(XLAPLUG_SLOT(PJRT_Buffer_Destroy), [&](auto& args) { args.buffer = handle; });
  }
}

}  // namespace xlaplug
