#include "python/waiting.h"

#include <pybind11/stl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <sstream>

#include "pjrt/exhaustion.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/calls.h"

namespace py = pybind11;

namespace xlaplug::python {
namespace {

using Seconds = std::chrono::duration<double>;

// How long Ctrl-C may go unnoticed.
constexpr Seconds kSlice(0.02);

Error TimedOut(double seconds) {
  std::ostringstream message;
  message << "The value was not ready within " << seconds << " s.";
  return {PJRT_Error_Code_DEADLINE_EXCEEDED, message.str(),
          "The work continues. Wait again, or allow it more time."};
}

void WaitInSlices(std::shared_ptr<const Event> event, double seconds) {
  // A caller that only polls leaves no callback behind.
  if (seconds == 0) throw TimedOut(seconds);
  const auto start = std::chrono::steady_clock::now();
  Waiter waiter(std::move(event));
  for (;;) {
    const Seconds left = Seconds(seconds) - (std::chrono::steady_clock::now() - start);
    if (left <= Seconds::zero()) {
      NoteAbandonedWait();
      throw TimedOut(seconds);
    }
    {
      WithoutGil released;
      if (waiter.WaitFor(std::min(left, kSlice))) return waiter.event().Await();
    }
    if (PyErr_CheckSignals() != 0) {
      NoteAbandonedWait();
      throw py::error_already_set();
    }
  }
}

// Tells an event loop which buffers have become ready, without the plugin's threads taking the GIL.
class Doorbell {
 public:
  Doorbell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (descriptor_ >= 0) return;
    throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
                "There is no file descriptor left to await with.",
                "Close files, or raise ulimit -n.");
  }
  ~Doorbell() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  void Ring(int64_t ticket) {
    std::lock_guard lock(mutex_);
    rung_.push_back(ticket);
    eventfd_write(descriptor_, 1);
  }

  std::vector<int64_t> Answer() {
    std::lock_guard lock(mutex_);
    eventfd_t count;
    eventfd_read(descriptor_, &count);
    return std::exchange(rung_, {});
  }

 private:
  const int descriptor_;
  std::mutex mutex_;
  std::vector<int64_t> rung_;
};

}  // namespace

void Wait(const std::shared_ptr<const Event>& event, const Device& device) {
  ExplainingFailure(device, [&] {
    if (event->IsReady()) return event->Await();
    WaitInSlices(event, kForever);
  });
}

void Wait(const Buffer& buffer, double seconds) {
  try {
    Event event = buffer.ReadyEvent();
    ExplainingFailure(buffer.device(), [&] {
      // Handing the GIL over would cost more than asking for the outcome of work that has ended.
      if (event.IsReady()) return event.Await();
      WaitInSlices(std::make_shared<const Event>(std::move(event)), seconds);
    });
  } catch (const Error&) {
    buffer.CheckNotDeleted();
    throw;
  }
}

void BindWaiting(py::module_& module) {
  py::class_<Doorbell, std::shared_ptr<Doorbell>>(module, "Doorbell")
      .def(py::init())
      .def("fileno", &Doorbell::descriptor)
      .def("answer", &Doorbell::Answer)
      .def("ring_when_ready",
           [](std::shared_ptr<Doorbell> self, py::handle buffer, int64_t ticket) {
             return Event::WhenReady(std::make_shared<const Event>(ToBuffer(buffer).ReadyEvent()),
                                     [self, ticket] { self->Ring(ticket); });
           });
}

}  // namespace xlaplug::python
