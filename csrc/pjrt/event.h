#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "pjrt/api.h"

namespace xlaplug {

class Event {
 public:
  // A null handle stands for work that is already done.
  Event(const Api& api, PJRT_Event* handle) : api_(api), handle_(handle) {}
  Event(Event&& other) noexcept
      : api_(other.api_), handle_(std::exchange(other.handle_, nullptr)) {}

  ~Event() {
    if (handle_ == nullptr) return;
    api_.Release(XLAPLUG_SLOT(PJRT_Event_Destroy), [&](auto& args) { args.event = handle_; });
  }

  // True also when the work has failed.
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

  // Calls `callback` once the work has ended, on any thread and perhaps before this returns.
  // False, and never calls it, when the plugin has no callbacks.
  static bool WhenReady(std::shared_ptr<const Event> event, std::function<void()> callback);

  // Keeps `owner` until the work has ended, and then drops it on any thread. False, and keeps
  // nothing, when the plugin will not call back.
  static bool KeepUntilEnd(std::shared_ptr<const Event> event, std::shared_ptr<void> owner);
  // The same, but it waits where the plugin will not call back. The work's error is not raised.
  static void KeepOrWait(std::shared_ptr<const Event> event, std::shared_ptr<void> owner);

 private:
  const Api& api_;
  PJRT_Event* handle_;
};

// Waits for an event in slices of time, which PJRT_Event_Await cannot.
class Waiter {
 public:
  explicit Waiter(std::shared_ptr<const Event> event);

  // Whether the work has ended.
  bool WaitFor(std::chrono::duration<double> limit);
  const Event& event() const { return *event_; }

 private:
  struct Signal;

  std::shared_ptr<const Event> event_;
  // Null when the plugin has to be polled.
  std::shared_ptr<Signal> signal_;
};

}  // namespace xlaplug
