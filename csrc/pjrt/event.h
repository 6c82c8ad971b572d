#pragma once

#include "pjrt/api.h"

namespace xlaplug {

class Event {
 public:
  // A null handle stands for work that is already done.
  Event(const Api& api, PJRT_Event* handle) : api_(api), handle_(handle) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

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

 private:
  const Api& api_;
  PJRT_Event* handle_;
};

}  // namespace xlaplug
