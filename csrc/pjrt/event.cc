#include "pjrt/event.h"

#include <thread>

namespace xlaplug {
namespace {

constexpr std::chrono::microseconds kPollingInterval(200);

}  // namespace

bool Event::WhenReady(std::shared_ptr<const Event> event, std::function<void()> callback) {
  if (event->handle_ == nullptr) {
    callback();
    return true;
  }
  // This holds the event, because PJRT may never call back for an event that was destroyed.
  struct Pending {
    std::shared_ptr<const Event> event;
    std::function<void()> callback;
  };
  std::unique_ptr<Pending> pending(new Pending{event, std::move(callback)});
  const auto accepted = event->api_.CallOptional(XLAPLUG_SLOT(PJRT_Event_OnReady), [&](auto& args) {
    args.event = event->handle_;
    args.user_arg = pending.get();
    args.callback = [](PJRT_Error* error, void* user_arg) {
      const std::unique_ptr<Pending> ended(static_cast<Pending*>(user_arg));
      ended->event->api_.DestroyError(error);
      ended->callback();
    };
  });
  if (accepted) static_cast<void>(pending.release());
  return accepted.has_value();
}

bool Event::KeepUntilEnd(std::shared_ptr<const Event> event, std::shared_ptr<void> owner) {
  try {
    return WhenReady(std::move(event), [owner] {});
  } catch (const Error&) {
    return false;
  }
}

void Event::KeepOrWait(std::shared_ptr<const Event> event, std::shared_ptr<void> owner) {
  if (KeepUntilEnd(event, owner)) return;
  try {
    event->Await();
  } catch (const Error&) {
    // The caller that waits for the results gets this error.
  }
}

Waiter::Waiter(std::shared_ptr<const Event> event) : event_(std::move(event)) {
  const auto promise = std::make_shared<std::promise<void>>();
  if (Event::WhenReady(event_, [promise] { promise->set_value(); })) ended_ = promise->get_future();
}

bool Waiter::WaitFor(std::chrono::duration<double> limit) {
  if (ended_.valid()) return ended_.wait_for(limit) == std::future_status::ready;
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!event_->IsReady()) {
    if (std::chrono::steady_clock::now() >= end) return false;
    std::this_thread::sleep_for(kPollingInterval);
  }
  return true;
}

}  // namespace xlaplug
