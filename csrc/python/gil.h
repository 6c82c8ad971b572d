#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <utility>

#include "pjrt/client.h"

namespace xlaplug::python {

// Copying or freeing less is quicker than handing the GIL over.
inline constexpr size_t kBytesWorthReleasingTheGil = 1 << 18;

// An exiting Python ends a daemon thread by unwinding its stack as it waits for the GIL. Through
// C++ frames that aborts, or frees Python objects without the GIL, so park the thread instead.
template <typename Call>
void ParkIfPythonExits(Call call) {
  try {
    call();
  } catch (...) {
    for (;;) pause();
  }
}

// Releases the GIL around a call into a plugin. Unlike pybind11's guard, it survives the
// interpreter's exit while a daemon thread is inside.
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
auto Unlocked(Work work) {
  WithoutGil released;
  return work();
}

// Takes the GIL in a callback, on any thread. It is false, and takes nothing, once Python exits.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

  explicit operator bool() const { return held_; }

 private:
  bool held_;
  bool was_released_ = false;
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

// Whether Python's exit has trapped a plugin's thread in a callback. A destructor might wait for
// it.
bool CallbackIsStranded();

// Keeps a plugin's static destructors from running while it may be at work: under a daemon thread
// that is inside it, or under the threads of a client that the interpreter never freed.
// Also says farewell to coordinators, which must come first.
void GuardProcessExit();
void CountLiveObjects(int change);

// A client's destructor waits for its work, which may never end and cannot be interrupted. So it
// runs on a thread of its own, and is waited for briefly; hardly at all once a wait was given up.
void DestroyPatiently(std::function<void()> destroy);
void NoteAbandonedWait();

// Makes an object whose constructor and destructor may wait on the plugin.
template <typename T, typename... Args>
std::shared_ptr<T> MakeWithoutGil(Args&&... args) {
  WithoutGil released;
  T* made = new T(std::forward<Args>(args)...);
  CountLiveObjects(+1);
  return std::shared_ptr<T>(made, [](T* object) {
    if (CallbackIsStranded()) return;
    WithoutGil released_again;
    const auto destroy = [object] {
      delete object;
      CountLiveObjects(-1);
    };
    std::is_same_v<T, Client> ? DestroyPatiently(destroy) : destroy();
  });
}

}  // namespace xlaplug::python
