// The store through which a plugin talks to its peers in other processes.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "pjrt_c_api.h"

namespace xlaplug {

// Called from any of the plugin's threads, several at once. A failure is thrown as an Error.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;

  // A negative time-out means none.
  virtual std::string Get(std::string_view key, int timeout_in_ms) = 0;
  virtual std::string TryGet(std::string_view key) = 0;
  virtual void Put(std::string_view key, std::string_view value) = 0;
};

// Lends a store to a plugin for as long as this object lives.
class KeyValueCallbacks {
 public:
  explicit KeyValueCallbacks(std::shared_ptr<KeyValueStore> store);
  KeyValueCallbacks(const KeyValueCallbacks&) = delete;
  KeyValueCallbacks& operator=(const KeyValueCallbacks&) = delete;

  // Without a store, the callbacks stay null.
  void Fill(PJRT_Client_Create_Args& args) const;

 private:
  std::shared_ptr<KeyValueStore> store_;
  // Never freed, so that a plugin's thread which outlives its client gets an error, not a crash.
  std::weak_ptr<KeyValueStore>* user_arg_;
};

}  // namespace xlaplug
