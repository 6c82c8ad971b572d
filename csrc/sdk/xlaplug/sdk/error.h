#pragma once

#include <atomic>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "pjrt_c_api.h"

namespace xlaplug::sdk {

// Throw this anywhere to give the caller a PJRT error. Any other exception becomes INTERNAL.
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

// A caller's enum may hold a value newer than the header. C++ must not read that as the enum.
template <typename Enum>
int ReadEnum(const Enum& field) {
  static_assert(sizeof(Enum) == sizeof(int));
  int value;
  std::memcpy(&value, &field, sizeof(value));
  return value;
}

// The number of handles that callers hold now. Tests can use it to find leaks.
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

// Later headers define PJRT_Error and PJRT_Memory themselves. The SDK implements API 0.81, in which
// both are opaque to the caller, so it casts them to its own types.
inline const ErrorFields& FieldsOf(const PJRT_Error* error) {
  return *reinterpret_cast<const ErrorFields*>(error);
}

inline PJRT_Error* NewError(int code, std::string message) {
  return reinterpret_cast<PJRT_Error*>(new ErrorFields(code, std::move(message)));
}

inline void DeleteError(PJRT_Error* error) { delete reinterpret_cast<ErrorFields*>(error); }

}  // namespace xlaplug::sdk
