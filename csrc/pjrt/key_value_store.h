// The store through which a plugin talks to its peers in other processes.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "pjrt/error.h"

namespace xlaplug {

// Several of the plugin's threads may call a store at once. A method throws an Error if it fails.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;

  // A negative timeout means no limit.
  virtual std::string Get(std::string_view key, int timeout_in_ms) = 0;
  virtual std::string TryGet(std::string_view key) = 0;
  virtual void Put(std::string_view key, std::string_view value) = 0;

  // A plugin passes on only the status and the text of a failure, so the rank is kept here.
  void RecordFailure(const RankFailure& failure);
  // Throws the recorded failure if it is the cause of the plugin's `error`.
  void ThrowIfRankFailed(const Error& error) const;

 private:
  mutable std::mutex mutex_;
  std::optional<RankFailure> first_failure_;
};

// Gives a plugin access to a store, without keeping the store alive.
void SetStoreCallbacks(PJRT_Client_Create_Args& args, const std::shared_ptr<KeyValueStore>& store);

}  // namespace xlaplug
