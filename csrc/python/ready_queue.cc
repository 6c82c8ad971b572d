#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>

#include "python/bindings.h"
#include "python/buffer.h"

namespace xlaplug::python {
namespace {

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

void BindReadyQueue(py::module_& module) {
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
