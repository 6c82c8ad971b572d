#pragma once

#include <atomic>
#include <stdexcept>
#include <string>

#include "pjrt_c_api.h"

namespace xlaplug::sdk {

// Throw it anywhere, and the caller gets a PJRT error. Any other exception becomes INTERNAL.
struct Error : std::runtime_error {
  Error(PJRT_Error_Code status, const std::string& message)
      : std::runtime_error(message), code(status) {}
  PJRT_Error_Code code;
};

inline Error InvalidArgument(const std::string& message) {
  return {PJRT_Error_Code_INVALID_ARGUMENT, message};
}

inline Error Unimplemented(const std::string& message) {
  return {PJRT_Error_Code_UNIMPLEMENTED, message};
}

// The handles that callers hold now, for a test of leaks.
inline std::atomic<int> live_handles = 0;

struct Handle {
  Handle() { ++live_handles; }
  Handle(const Handle&) : Handle() {}
  ~Handle() { --live_handles; }
};

}  // namespace xlaplug::sdk

struct PJRT_Error : xlaplug::sdk::Handle {
  PJRT_Error(int status, std::string text) : code(status), message(std::move(text)) {}
  int code;
  std::string message;
};
