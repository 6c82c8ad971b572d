// Takes the GIL on any of the host's threads, and frees Python objects from threads that must not.
#pragma once

#include <memory>

#include "bridge/python_api.h"

namespace xlaplug::bridge {

// Throws UNAVAILABLE once Python is exiting.
class Gil {
 public:
  Gil();
  Gil(const Gil&) = delete;
  ~Gil();

 private:
  PyGILState_STATE state_;
};

// Releases the GIL, which the thread must hold, around a wait or a callback of the host.
class GilReleased {
 public:
  GilReleased() : state_(python.PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() { python.PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_;
};

// Takes over a reference. The result may be destroyed on any thread and under any lock, because
// that only queues the object until the GIL is next held.
using SharedObject = std::shared_ptr<PyObject>;
SharedObject Share(PyObject* object);

// A KeyboardInterrupt cannot pass through PJRT, so it is raised again when the Gil is released.
void InterruptOnRelease();

// Refuses all later calls. It runs after the last of Python's exit handlers, with the GIL held.
void CloseForExit();
bool IsClosed();

}  // namespace xlaplug::bridge
