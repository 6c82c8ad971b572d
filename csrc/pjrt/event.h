#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "pjrt/api.h"

namespace xlaplug {

class Event {
 public:
  // A null handle means that the work is already done.
  Event(const Api& api, PJRT_Event* handle) : api_(api), handle_(handle) {}
  Event(Event&& other) noexcept
      : api_(other.api_), handle_(std::exchange(other.handle_, nullptr)) {}

  ~Event() {
    if (handle_ == nullptr) return;
    api_.Release(XLAPLUG_SLOT(PJRT_Event_Destroy), [&](auto& args) { args.event = handle_; });
  }

  // This is also true if the work has failed.
  bool IsReady() const {
    return handle_ == nullptr ||
           api_.Call(XLAPLUG_SLOT(PJRT_Event_IsReady), [&](auto& args) { args.event = handle_; })
               .is_ready;
  }

  // Throws the work's error, if it had one.
  void Await() const {
    if (handle_ == nullptr) return;
    api_.Call(XLAPLUG_SLOT(PJRT_Event_Await), [&](auto& args) { args.event = handle_; });
  }

  // Calls `callback` when the work has ended, on any thread and perhaps before this returns.
  // Returns false, and never calls it, if the plugin does not support callbacks.
  static bool WhenReady(std::shared_ptr<const Event> event, std::function<void()> callback);

  // Holds `owner` until the work has ended, and then releases it on any thread. Returns false, and
  // holds nothing, if the plugin will not call back.
  static bool KeepUntilEnd(std::shared_ptr<const Event> event, std::shared_ptr<void> owner);
  // Like KeepUntilEnd, but waits if the plugin will not call back. It ignores the work's error.
  static void KeepOrWait(std::shared_ptr<const Event> event, std::shared_ptr<void> owner);

 private:
  const Api& api_;
  PJRT_Event* handle_;
};

// Waits for an event with a timeout, which PJRT_Event_Await does not have.
class Waiter {
 public:
  explicit Waiter(std::shared_ptr<const Event> event);

  // Returns whether the work has ended.
  bool WaitFor(std::chrono::duration<double> limit);

 private:
  std::shared_ptr<const Event> event_;
  // This is not valid if the plugin must be polled.
  std::future<void> ended_;
};

}  // namespace xlaplug
