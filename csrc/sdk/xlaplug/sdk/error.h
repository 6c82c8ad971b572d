#pragma once

#include <atomic>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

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

// A caller's enum may hold a value that is newer than the header, which C++ may not load as one.
template <typename Enum>
int ReadEnum(const Enum& field) {
  static_assert(sizeof(Enum) == sizeof(int));
  int value;
  std::memcpy(&value, &field, sizeof(value));
  return value;
}

// The handles that callers hold now, for a test of leaks.
inline std::atomic<int> live_handles = 0;

struct Handle {
  Handle() { ++live_handles; }
  Handle(const Handle&) : Handle() {}
  ~Handle() { --live_handles; }
};

struct ErrorFields : Handle {
  ErrorFields(int status, std::string text) : code(status), message(std::move(text)) {}
  int code;
  std::string message;
};

// Later headers define PJRT_Error and PJRT_Memory themselves. To a caller of API 0.81, which is
// what the SDK implements, both are opaque, so they stand for types of the SDK's own.
inline const ErrorFields& FieldsOf(const PJRT_Error* error) {
  return *reinterpret_cast<const ErrorFields*>(error);
}

inline PJRT_Error* NewError(int code, std::string message) {
  return reinterpret_cast<PJRT_Error*>(new ErrorFields(code, std::move(message)));
}

inline void DeleteError(PJRT_Error* error) { delete reinterpret_cast<ErrorFields*>(error); }

}  // namespace xlaplug::sdk
