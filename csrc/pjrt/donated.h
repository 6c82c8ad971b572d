#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "pjrt/event.h"

namespace xlaplug {

// The handles of donated buffers that were dropped while their program was still running. XLA's CPU
// client blocks in PJRT_Buffer_Destroy until then. The program's callback cannot destroy them
// either, because after a failure XLA calls it while it still holds the buffers.
class DonatedHandles {
 public:
  explicit DonatedHandles(const Api& api) : api_(api) {}

  // Takes the handle, unless the program has ended and it can be destroyed at once.
  bool Keep(PJRT_Buffer* handle, const std::shared_ptr<const Event>& program_end) noexcept;

  void DestroyFinished();
  // This may wait for the programs, and no other thread may use this object.
  void DestroyAll() noexcept;

 private:
  void Destroy(const std::vector<PJRT_Buffer*>& handles) const noexcept;

  const Api& api_;
  std::atomic<bool> is_empty_ = true;
  std::mutex mutex_;
  std::map<std::shared_ptr<const Event>, std::vector<PJRT_Buffer*>> by_program_;
};

}  // namespace xlaplug
