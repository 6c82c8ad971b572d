#include "pjrt/event.h"

#include <condition_variable>
#include <mutex>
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

struct Waiter::Signal {
  std::mutex mutex;
  std::condition_variable changed;
  bool ended = false;
};

Waiter::Waiter(std::shared_ptr<const Event> event)
    : event_(std::move(event)), signal_(std::make_shared<Signal>()) {
  const bool calls_back = Event::WhenReady(event_, [signal = signal_] {
    {
      std::lock_guard lock(signal->mutex);
      signal->ended = true;
    }
    signal->changed.notify_one();
  });
  if (!calls_back) signal_ = nullptr;
}

bool Waiter::WaitFor(std::chrono::duration<double> limit) {
  if (signal_) {
    std::unique_lock lock(signal_->mutex);
    return signal_->changed.wait_for(lock, limit, [&] { return signal_->ended; });
  }
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!event_->IsReady()) {
    if (std::chrono::steady_clock::now() >= end) return false;
    std::this_thread::sleep_for(kPollingInterval);
  }
  return true;
}

}  // namespace xlaplug
