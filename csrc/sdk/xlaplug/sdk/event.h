#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

// Signals the end of some work. Copies of an event refer to the same work, and are thread-safe.
class Event {
 public:
  using Outcome = std::optional<Error>;

  // Creates an event that has already succeeded.
  Event() = default;

  // Creates an event that stays pending until Finish is called.
  static Event Pending() {
    Event event;
    event.state_ = std::make_shared<State>();
    return event;
  }

  static Event Failed(const Error& error) {
    const Event event = Pending();
    event.Finish(error);
    return event;
  }

  // Ends the work, with an error if one is given. Only the first call has an effect.
  void Finish(const Outcome& error = std::nullopt) const {
    if (!state_) return;
    std::unique_lock lock(state_->mutex);
    if (std::exchange(state_->ended, true)) return;
    state_->outcome = error;
    const auto callbacks = std::move(state_->callbacks);
    lock.unlock();
    state_->changed.notify_all();
    for (const auto& callback : callbacks) callback(error);
  }

  bool IsReady() const {
    if (!state_) return true;
    std::lock_guard lock(state_->mutex);
    return state_->ended;
  }

  // Waits until the work has ended, and throws its error if it failed.
  void Await() const {
    if (!state_) return;
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->ended; });
    if (state_->outcome) throw *state_->outcome;
  }

  // Returns whether the work has ended within that time.
  bool WaitFor(std::chrono::milliseconds limit) const {
    if (!state_) return true;
    std::unique_lock lock(state_->mutex);
    return state_->changed.wait_for(lock, limit, [&] { return state_->ended; });
  }

  void OnReady(std::function<void(const Outcome&)> callback) const {
    if (!state_) return callback(std::nullopt);
    std::unique_lock lock(state_->mutex);
    if (!state_->ended) return state_->callbacks.push_back(std::move(callback));
    lock.unlock();
    callback(state_->outcome);
  }

  // Runs `work` now, and returns the error that it throws, if any.
  static Outcome OutcomeOf(const std::function<void()>& work) {
    try {
      work();
      return std::nullopt;
    } catch (const Error& error) {
      return error;
    } catch (const std::exception& failure) {
      return Error(PJRT_Error_Code_INTERNAL, failure.what());
    } catch (...) {
      return Error(PJRT_Error_Code_INTERNAL, "The work threw an exception.");
    }
  }

  // Returns an event that ends when both have ended, with the first error of the two.
  Event And(const Event& other) const {
    const Event both = Pending();
    OnReady([both, other](const Outcome& first) {
      other.OnReady([both, first](const Outcome& second) { both.Finish(first ? first : second); });
    });
    return both;
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    bool ended = false;
    Outcome outcome;
    std::vector<std::function<void(const Outcome&)>> callbacks;
  };
  std::shared_ptr<State> state_;
};

}  // namespace xlaplug::sdk
