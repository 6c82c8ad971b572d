// The call gate. Every call into a plugin goes through Api::Call.
#pragma once

#include <cstddef>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "pjrt/error.h"
#include "pjrt/table.h"
#include "pjrt_c_api.h"

namespace xlaplug {

// A zeroed PJRT struct with its size set. Plugins reject a struct that is shorter than they expect
// and accept a longer one, so the tail lets this build call plugins newer than its header.
template <typename Struct>
struct Padded {
  Padded() {
    std::memset(static_cast<void*>(this), 0, sizeof(*this));
    fields.struct_size = sizeof(*this);
  }

  Struct fields;
  unsigned char tail[256];
};

inline constexpr int kMainTable = -1;

template <typename Args, typename Function>
struct Slot {
  size_t offset;
  const char* name;
  int extension = kMainTable;
};

#define XLAPLUG_SLOT(function) \
  (::xlaplug::Slot<function##_Args, function>{offsetof(PJRT_Api, function), #function})

// A C enum field may hold a value newer than the header. C++ must not access that as the enum.
template <typename Enum>
int ReadEnum(const Enum& field) {
  static_assert(sizeof(Enum) == sizeof(int));
  int value;
  std::memcpy(&value, &field, sizeof(value));
  return value;
}

template <typename Enum>
void WriteEnum(Enum& field, int value) {
  static_assert(sizeof(Enum) == sizeof(int));
  std::memcpy(&field, &value, sizeof(value));
}

inline std::string CopyString(const char* data, size_t size) {
  return data == nullptr ? std::string() : std::string(data, size);
}

class Api {
 public:
  // Throws LoadError unless `table` is a PJRT table of this build's major version.
  Api(const PJRT_Api* table, std::string path);

  const PJRT_Api& table() const { return *table_; }
  const std::string& path() const { return path_; }
  int minor_version() const { return table_->pjrt_api_version.minor_version; }
  std::string version() const;
  std::vector<const PJRT_Extension_Base*> Extensions() const;

  template <typename Args, typename Function>
  bool Has(Slot<Args, Function> slot) const {
    return Find(slot) != nullptr;
  }

  // If the function is absent, throws the error that Call would throw.
  template <typename Args, typename Function>
  void Require(Slot<Args, Function> slot) const {
    if (!Has(slot)) ThrowAbsent(slot.name, slot.extension, slot.offset);
  }

  // Calls a function with the arguments that `fill` sets, and returns them with their outputs.
  template <typename Args, typename Function, typename Fill>
  Args Call(Slot<Args, Function> slot, Fill fill) const {
    CheckProcess();
    Function* function = Find(slot);
    if (function == nullptr) ThrowAbsent(slot.name, slot.extension, slot.offset);
    if (call_log_ >= 0) LogCall(slot.name);
    Padded<Args> args;
    fill(args.fields);
    PJRT_Error* error;
    try {
      error = function(&args.fields);
    } catch (const std::exception& escaped) {
      ThrowCppException(slot.name, escaped);
    }
    if (error != nullptr) ThrowStatus(slot.name, error);
    return args.fields;
  }

  // Calls an optional function. The result is empty if it is absent or unimplemented.
  template <typename Args, typename Function, typename Fill>
  std::optional<Args> CallOptional(Slot<Args, Function> slot, Fill fill) const {
    CheckProcess();
    if (!Has(slot)) return std::nullopt;
    try {
      return Call(slot, fill);
    } catch (const Error& error) {
      if (error.code != PJRT_Error_Code_UNIMPLEMENTED) throw;
      return std::nullopt;
    }
  }

  // Ignores errors, for destructors. The handle then leaks, which it always does in a forked child.
  template <typename Args, typename Function, typename Fill>
  void Release(Slot<Args, Function> slot, Fill fill) const noexcept {
    try {
      Call(slot, fill);
    } catch (const std::exception&) {
    }
  }

  void DestroyError(PJRT_Error* error) const;

  // From now on, writes a line of JSON before each call, to show in which call a crash happened.
  static void LogCallsTo(int descriptor) { call_log_ = descriptor; }

  // Throws in a forked child, where the plugin's threads no longer exist.
  void CheckProcess() const {
    if (fork_depth_at_load_ != fork_depth_) ThrowForked();
  }

  // Checks an output that the plugin must set, because a null one would crash a later call.
  template <typename T>
  T* NotNull(T* output, const char* what) const {
    if (output == nullptr) ThrowNull(what);
    return output;
  }

  template <typename T>
  std::vector<T*> CopyHandles(T* const* handles, size_t count, const char* what) const {
    std::vector<T*> copy;
    for (size_t i = 0; i < count; ++i) copy.push_back(NotNull(NotNull(handles, what)[i], what));
    return copy;
  }

 private:
  const PJRT_Extension_Base* FindExtension(int id) const;

  // Returns null if the table is absent or too short to hold the whole slot.
  const void* AddressOf(int extension, size_t offset) const {
    const void* table = table_;
    size_t size = table_size_;
    if (extension != kMainTable) {
      const PJRT_Extension_Base* found = FindExtension(extension);
      table = found;
      size = found ? found->struct_size : 0;
    }
    return offset + sizeof(void*) > size ? nullptr : static_cast<const char*>(table) + offset;
  }

  template <typename Args, typename Function>
  Function* Find(Slot<Args, Function> slot) const {
    Function* function = nullptr;
    if (const void* address = AddressOf(slot.extension, slot.offset)) {
      std::memcpy(&function, address, sizeof(function));
    }
    return function;
  }

  // Calls a PJRT_Error function. It cannot use Call, which would recurse if that function failed.
  template <typename Args, typename Function>
  std::optional<Args> CallErrorFunction(PJRT_Error* error, Slot<Args, Function> slot) const;

  static void LogCall(const char* function);

  [[noreturn]] void ThrowAbsent(const char* function, int extension, size_t offset) const;
  [[noreturn]] void ThrowCppException(const char* function, const std::exception& escaped) const;
  [[noreturn]] void ThrowStatus(const char* function, PJRT_Error* error) const;
  [[noreturn]] void ThrowForked() const;
  [[noreturn]] void ThrowNull(const char* what) const;

  // This needs no lock: only a newly forked child writes it, while it has one thread.
  static inline unsigned fork_depth_ = 0;
  static inline int call_log_ = -1;

  const PJRT_Api* table_;
  size_t table_size_;
  std::string path_;
  unsigned fork_depth_at_load_ = fork_depth_;
};

}  // namespace xlaplug
