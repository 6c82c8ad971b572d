#include "python/waiting.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <sstream>

#include "pjrt/out_of_memory.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/calls.h"

namespace xlaplug::python {
namespace {

using Seconds = std::chrono::duration<double>;

Error TimedOut(double seconds) {
  std::ostringstream message;
  message << "The value was not ready within " << seconds << " s.";
  return {PJRT_Error_Code_DEADLINE_EXCEEDED, message.str(),
          "The work continues. Wait again, or allow it more time."};
}

void WaitInterruptibly(const std::shared_ptr<const Event>& event, double seconds) {
  // A caller that only polls must not register a callback each time.
  if (seconds == 0) throw TimedOut(seconds);
  const auto start = std::chrono::steady_clock::now();
  Waiter waiter(event);
  for (;;) {
    const Seconds left = Seconds(seconds) - (std::chrono::steady_clock::now() - start);
    if (left <= Seconds::zero()) {
      RecordAbandonedWait();
      throw TimedOut(seconds);
    }
    {
      WithoutGil released;
      if (waiter.WaitFor(std::min(left, kSignalInterval))) return event->Await();
    }
    if (PyErr_CheckSignals() != 0) {
      RecordAbandonedWait();
      throw py::error_already_set();
    }
  }
}

// Tells an event loop which buffers have become ready, without the plugin's threads taking the GIL.
class ReadyQueue {
 public:
  ReadyQueue() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (descriptor_ >= 0) return;
    throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
                "Awaiting a buffer needs a file descriptor, but none is left.",
                "Close files, or raise ulimit -n.");
  }
  ~ReadyQueue() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  void Push(int64_t ticket) {
    std::lock_guard lock(mutex_);
    tickets_.push_back(ticket);
    eventfd_write(descriptor_, 1);
  }

  std::vector<int64_t> TakeAll() {
    std::lock_guard lock(mutex_);
    eventfd_t count;
    eventfd_read(descriptor_, &count);
    return std::exchange(tickets_, {});
  }

 private:
  const int descriptor_;
  std::mutex mutex_;
  std::vector<int64_t> tickets_;
};

}  // namespace

void Wait(const std::shared_ptr<const Event>& event, const Device& device) {
  ExplainErrors(device, [&] {
    if (event->IsReady()) return event->Await();
    WaitInterruptibly(event, kForever);
  });
}

void Wait(const Buffer& buffer, double seconds) {
  try {
    Event event = buffer.ReadyEvent();
    ExplainErrors(buffer.device(), [&] {
      // The work has ended, so releasing the GIL would cost more than the call.
      if (event.IsReady()) return event.Await();
      WaitInterruptibly(std::make_shared<const Event>(std::move(event)), seconds);
    });
  } catch (const Error&) {
    buffer.CheckNotDeleted();
    throw;
  }
}

void BindWaiting(py::module_& module) {
  py::class_<ReadyQueue, std::shared_ptr<ReadyQueue>>(module, "ReadyQueue")
      .def(py::init())
      .def("fileno", &ReadyQueue::descriptor)
      .def("take_ready", &ReadyQueue::TakeAll)
      .def("push_when_ready",
           [](std::shared_ptr<ReadyQueue> self, py::handle buffer, int64_t ticket) {
             return Event::WhenReady(std::make_shared<const Event>(ToBuffer(buffer).ReadyEvent()),
                                     [self, ticket] { self->Push(ticket); });
           });
}

}  // namespace xlaplug::python
