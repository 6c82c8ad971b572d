#include "python/deferred.h"

#include <atomic>

#include "python/calls.h"

namespace xlaplug::python {
namespace {

struct Dropped {
  PyObject* object;
  Dropped* next;
};

// This stack is lock-free, because a fork could leave a lock held.
std::atomic<Dropped*> dropped = nullptr;
std::atomic<bool> python_is_exiting = false;

void Drop(void* held) {
  auto* entry = static_cast<Dropped*>(held);
  Dropped* top = dropped.load();
  do {
    entry->next = top;
  } while (!dropped.compare_exchange_weak(top, entry));
  if (top != nullptr || python_is_exiting) return;
  Py_AddPendingCall([](void*) { return ReleaseDropped(), 0; }, nullptr);
}

}  // namespace

std::shared_ptr<void> KeepAlive(py::object object) {
  return {static_cast<void*>(new Dropped{object.release().ptr(), nullptr}), Drop};
}

void ReleaseDropped() {
  if (dropped.load(std::memory_order_relaxed) == nullptr) return;
  for (Dropped* entry = dropped.exchange(nullptr); entry != nullptr;) {
    ParkIfPythonExits([&] { Py_DECREF(entry->object); });
    delete std::exchange(entry, entry->next);
  }
}

void StopDeferringAtExit() {
  CallMethod(Import("atexit"), "register", py::cpp_function([] { python_is_exiting = true; }));
}

}  // namespace xlaplug::python
