// The copies of one client that wait until their source is ready.
#pragma once

#include <cstdint>
#include <map>
#include <thread>

#include "xlaplug/sdk/event.h"

namespace xlaplug::sdk {

// A copy holds Memory, whose deleter may need the backend. So no copy outlives this object.
class Copies {
 public:
  Copies() = default;
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;

  // Waits for the copies that are running, and cancels those that have not started.
  ~Copies() {
    Waiting cancelled;
    std::unique_lock lock(state_->mutex);
    cancelled.swap(state_->waiting);
    state_->one_ended.wait(lock, [&] { return state_->running == 0; });
  }

  // Runs `copy` when `ready` has succeeded. If it must wait, the copy gets its own thread, because
  // the thread that finishes an event may hold a lock or a queue that the copy needs.
  Event After(const Event& ready, std::function<void()> copy) const {
    const Event done = Event::Pending();
    const auto run = [state = state_, ticket = state_->Add(std::move(copy)), done](
                         const Event::Outcome& source) { done.Finish(state->Run(ticket, source)); };
    if (ready.IsReady()) {
      ready.OnReady(run);
    } else {
      ready.OnReady([run](const Event::Outcome& source) { std::thread(run, source).detach(); });
    }
    return done;
  }

 private:
  using Waiting = std::map<uint64_t, std::function<void()>>;

  struct State {
    uint64_t Add(std::function<void()> copy) {
      std::lock_guard lock(mutex);
      waiting[++last_ticket].swap(copy);
      return last_ticket;
    }

    Event::Outcome Run(uint64_t ticket, const Event::Outcome& source) {
      std::unique_lock lock(mutex);
      Waiting::node_type copy = waiting.extract(ticket);
      if (!copy) return Error(PJRT_Error_Code_CANCELLED, "The client was destroyed.");
      ++running;
      lock.unlock();
      const Event::Outcome outcome = source ? source : Event::OutcomeOf(copy.mapped());
      copy = {};
      lock.lock();
      --running;
      one_ended.notify_all();
      return outcome;
    }

    std::mutex mutex;
    std::condition_variable one_ended;
    Waiting waiting;
    uint64_t last_ticket = 0;
    int running = 0;
  };
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace xlaplug::sdk
