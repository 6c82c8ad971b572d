#pragma once

#include <mutex>
#include <optional>
#include <utility>

#include "pjrt/api.h"
#include "pjrt/named_value.h"

namespace xlaplug {

// A loaded plugin. It lives as long as the process.
class Library {
 public:
  explicit Library(Api api) : api_(std::move(api)) {}

  const Api& api() const { return api_; }

  // Initializes the plugin on first use. A failure is final, and is thrown again to later callers.
  const Api& Initialized();

  NamedValues Attributes();

 private:
  const Api api_;
  std::mutex mutex_;
  bool initialize_was_called_ = false;
  std::optional<Error> initialize_error_;
};

}  // namespace xlaplug
