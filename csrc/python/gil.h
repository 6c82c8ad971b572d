#pragma once

#include <unistd.h>

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "pjrt/client.h"
#include "python/bindings.h"

namespace xlaplug::python {

// For fewer bytes, copying or freeing is faster than releasing the GIL.
inline constexpr size_t kMinBytesToReleaseGil = 1 << 18;

// The longest time for which Ctrl-C may go unnoticed.
inline constexpr std::chrono::duration<double> kSignalInterval(0.02);

// At exit, Python ends a daemon thread that waits for the GIL by unwinding its stack. In C++ frames
// that aborts, or frees Python objects without the GIL. So this blocks the thread forever instead.
template <typename Call>
void ParkIfPythonExits(Call call) {
  try {
    call();
  } catch (...) {
    for (;;) pause();
  }
}

// Releases the GIL around a call into a plugin. Unlike pybind11's guard, it is safe if the
// interpreter exits while a daemon thread is in that call.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <typename Work>
auto CallWithoutGil(Work work) {
  WithoutGil released;
  return work();
}

// Takes the GIL in a callback, on any thread. After Python's exit, it takes nothing and is false.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

  explicit operator bool() const { return held_; }

 private:
  bool held_;
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

// Whether Python's exit has blocked a plugin thread in a callback. A destructor could wait for it.
bool ExitBlocksCallback();

// Skips the plugins' static destructors at exit if a plugin may still be working: a daemon thread
// is in a call, or the interpreter never freed a client. They are also skipped in a child that was
// forked at such a time. It sends the exit reports first.
void GuardProcessExit();
void CountLiveObjects(int change);

// A client's destructor waits for its work, which may never end and cannot be interrupted. So it
// runs on its own thread with a timeout, which is much shorter after the user has abandoned a wait.
// Ctrl-C ends the wait too.
void DestroyWithTimeout(std::function<void()> destroy);
void RecordAbandonedWait();

// Creates an object whose constructor and destructor may wait for the plugin.
template <typename T, typename... Args>
std::shared_ptr<T> MakeWithoutGil(Args&&... args) {
  WithoutGil released;
  T* made = new T(std::forward<Args>(args)...);
  CountLiveObjects(+1);
  return std::shared_ptr<T>(made, [](T* object) {
    if (ExitBlocksCallback()) return;
    WithoutGil released_again;
    const auto destroy = [object] {
      delete object;
      CountLiveObjects(-1);
    };
    std::is_same_v<T, Client> ? DestroyWithTimeout(destroy) : destroy();
  });
}

}  // namespace xlaplug::python
