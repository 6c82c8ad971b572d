#include "bridge/gil.h"

#include <atomic>
#include <thread>
#include <utility>

#include "xlaplug/sdk/error.h"

namespace xlaplug::bridge {
namespace {

struct Dropped {
  PyObject* object;
  Dropped* next;
};

// This stack is lock-free, because a fork could leave a lock held.
std::atomic<Dropped*> dropped = nullptr;
std::atomic<bool> is_closed = false;
// The threads that have seen the interpreter open, and have not yet made their call into it.
std::atomic<int> entering = 0;
thread_local bool must_interrupt = false;

template <typename Enter>
bool IfOpen(Enter enter) {
  ++entering;
  const bool is_open = !is_closed && python.Py_IsInitialized();
  if (is_open) enter();
  --entering;
  return is_open;
}

int ReleaseDropped(void* = nullptr) {
  if (dropped.load(std::memory_order_relaxed) == nullptr) return 0;
  for (Dropped* entry = dropped.exchange(nullptr); entry != nullptr;) {
    python.Py_DecRef(entry->object);
    delete std::exchange(entry, entry->next);
  }
  return 0;
}

void Drop(PyObject* object) {
  Dropped* top = dropped.load();
  auto* entry = new Dropped{object, top};
  while (!dropped.compare_exchange_weak(top, entry)) entry->next = top;
  if (python.is_embedded) {
    // No main thread runs Python's pending calls here.
    const Gil frees_the_queue;
  } else if (top == nullptr) {
    IfOpen([] { python.Py_AddPendingCall(ReleaseDropped, nullptr); });
  }
}

}  // namespace

Gil::Gil() {
  StartPython();
  if (!IfOpen([&] { state_ = python.PyGILState_Ensure(); })) {
    throw sdk::Error(PJRT_Error_Code_UNAVAILABLE, "The backend has stopped, as Python is exiting.");
  }
  ReleaseDropped();
}

Gil::~Gil() {
  if (std::exchange(must_interrupt, false)) python.PyErr_SetInterrupt();
  python.PyGILState_Release(state_);
}

SharedObject Share(PyObject* object) { return {object, Drop}; }

void InterruptOnRelease() { must_interrupt = true; }

void CloseForExit() {
  ReleaseDropped();
  is_closed = true;
  const GilReleased released;
  // The wait is bounded, because a forked child may count a thread that it does not have.
  for (int waited = 0; entering != 0 && waited < 1000; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool IsClosed() { return is_closed; }

}  // namespace xlaplug::bridge
