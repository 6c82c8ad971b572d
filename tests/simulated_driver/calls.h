// The start of every simulated function: it logs the call, and fails it if a test asked for that.
#pragma once

#include <initializer_list>
#include <utility>

namespace simulated {

// Converts to the status type of any of NVIDIA's libraries, all of which use 0 for success.
struct Status {
  int code;
  explicit operator bool() const { return code != 0; }
  template <typename T>
  operator T() const {
    return static_cast<T>(code);
  }
};

using Details = std::initializer_list<std::pair<const char*, unsigned long long>>;

// SIMULATED_CUDA_LOG names a file that gets one line of JSON for each call.
// SIMULATED_CUDA_FAIL is a list such as "cuInit=803,cuMemCreate=kill". It is read at each call.
// In place of a status, "kill" raises SIGKILL and "crash" SIGSEGV.
// Both variables leave out a suffix such as _v2.
Status Call(const char* function, Details details = {});

// The number in the variable SIMULATED_CUDA_<name>.
long Setting(const char* name, long otherwise);

// Reports a misuse that would give wrong data on hardware, which no test here could notice.
[[noreturn]] void Fault(const char* what);

// Returns zeroed bytes that last as long as the process.
void* NewHandle();

}  // namespace simulated

// Defines a function that has no outputs. It may ignore its arguments, since the caller owns them.
#define SUCCEEDS(name) \
  int name() { return simulated::Call(__func__); }

// Defines a function whose first argument receives an opaque handle.
#define MAKES_HANDLE(name)            \
  int name(void** handle) {           \
    *handle = simulated::NewHandle(); \
    return simulated::Call(__func__); \
  }
