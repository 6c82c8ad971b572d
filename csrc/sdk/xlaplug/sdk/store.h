#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

// The job's key-value store, through which processes find each other. Copy it to keep it.
class Store {
 public:
  explicit Store(const PJRT_Client_Create_Args& args) {
    // An older caller's struct ends before the last callback.
    std::memcpy(&client_, &args, std::min(args.struct_size, sizeof(client_)));
  }

  // This is false if the client has no store, as in a job of one process.
  explicit operator bool() const { return client_.kv_get_callback && client_.kv_put_callback; }

  void Put(std::string_view key, std::string_view value) const {
    auto args = Request<PJRT_KeyValuePutCallback_Args>(key, client_.kv_put_user_arg);
    args.value = value.data();
    args.value_size = value.size();
    Call(client_.kv_put_callback, args);
  }

  // Waits until the key has a value, and returns the value.
  std::string Get(std::string_view key, int timeout_in_ms) const {
    auto args = Request<PJRT_KeyValueGetCallback_Args>(key, client_.kv_get_user_arg);
    args.timeout_in_ms = timeout_in_ms;
    return Fetch(client_.kv_get_callback, args);
  }

  std::optional<std::string> TryGet(std::string_view key) const {
    try {
      return Fetch(client_.kv_try_get_callback,
                   Request<PJRT_KeyValueTryGetCallback_Args>(key, client_.kv_try_get_user_arg));
    } catch (const Error& error) {
      if (error.code != PJRT_Error_Code_NOT_FOUND) throw;
      return std::nullopt;
    }
  }

 private:
  template <typename Args>
  static Args Request(std::string_view key, void* user_arg) {
    static PJRT_CallbackError make_error = [](PJRT_Error_Code code, const char* text, size_t size) {
      return NewError(code, std::string(text, size));
    };
    Args args{};
    args.struct_size = sizeof(args);
    args.key = key.data();
    args.key_size = key.size();
    args.callback_error = &make_error;
    args.user_arg = user_arg;
    return args;
  }

  template <typename Args>
  static void Call(PJRT_Error* (*callback)(Args*), Args& args) {
    if (callback == nullptr) {
      throw Error(PJRT_Error_Code_FAILED_PRECONDITION,
                  "The client has no key-value store. Start the job's coordinator first.");
    }
    if (const std::unique_ptr<PJRT_Error, void (*)(PJRT_Error*)> error{callback(&args),
                                                                       DeleteError}) {
      const ErrorFields& fields = FieldsOf(error.get());
      throw Error(static_cast<PJRT_Error_Code>(fields.code), fields.message);
    }
  }

  template <typename Args>
  static std::string Fetch(PJRT_Error* (*callback)(Args*), Args args) {
    Call(callback, args);
    std::string value(args.value, args.value_size);
    args.value_deleter_callback(args.value);
    return value;
  }

  PJRT_Client_Create_Args client_{};
};

}  // namespace xlaplug::sdk
