#include "python/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

#include "net/exit_report.h"

namespace xlaplug::python {
namespace {

std::atomic<int> threads_in_plugins = 0;
std::atomic<int> threads_in_callbacks = 0;
std::atomic<int> live_objects = 0;
std::atomic<bool> a_wait_was_abandoned = false;
// The parent's threads may have left the plugin's static objects half built.
bool was_forked_during_work = false;

// WithoutGil can nest: destroying a buffer without the GIL may also destroy its client. And a
// plugin whose backend is Python may have taken the GIL again.
bool HoldsGil() {
  PyThreadState* holder = py::detail::get_thread_state_unchecked();
  return holder != nullptr && holder == PyGILState_GetThisThreadState();
}

void OnExit(int status, void*) {
  std::fflush(nullptr);
  SendExitReports(status);
  if (threads_in_plugins != 0 || live_objects != 0 || was_forked_during_work) _exit(status);
}

// A destructor cannot raise, so the signal stays pending for the Python code that runs next.
bool CtrlCIsPending() {
  const WithGil gil;
  if (!gil || !PyOS_InterruptOccurred()) return false;
  PyErr_SetInterrupt();
  return true;
}

void ResetInChild() {
  if (threads_in_plugins != 0 || live_objects != 0) was_forked_during_work = true;
  threads_in_plugins = threads_in_callbacks = 0;
}

}  // namespace

WithoutGil::WithoutGil() : state_(nullptr) {
  if (!HoldsGil()) return;
  ++threads_in_plugins;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (state_ == nullptr) return;
  --threads_in_plugins;
  ParkIfPythonExits([&] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() {
  ++threads_in_callbacks;
  held_ = Py_IsInitialized();
  if (!held_) return;
  ParkIfPythonExits([&] { state_ = PyGILState_Ensure(); });
}

WithGil::~WithGil() {
  if (held_) ParkIfPythonExits([&] { PyGILState_Release(state_); });
  --threads_in_callbacks;
}

bool ExitBlocksCallback() { return threads_in_callbacks != 0 && !Py_IsInitialized(); }

void CountLiveObjects(int change) { live_objects += change; }

void RecordAbandonedWait() { a_wait_was_abandoned = true; }

void DestroyWithTimeout(std::function<void()> destroy) {
  std::packaged_task<void()> task(destroy);
  const std::future<void> done = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return destroy();
  }
  const auto limit = std::chrono::milliseconds(a_wait_was_abandoned ? 500 : 10'000);
  const auto end = std::chrono::steady_clock::now() + limit;
  while (done.wait_for(kSignalInterval) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() >= end) return;
    if (CtrlCIsPending()) return RecordAbandonedWait();
  }
}

void GuardProcessExit() {
  pthread_atfork(nullptr, nullptr, ResetInChild);
  // Exit handlers run in reverse order, so one that is added this late runs before the plugins'.
  Py_AtExit([] { on_exit(OnExit, nullptr); });
}

}  // namespace xlaplug::python
