#include "python/waiting.h"

#include <sstream>

#include "pjrt/out_of_memory.h"
#include "python/bindings.h"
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

}  // namespace xlaplug::python
