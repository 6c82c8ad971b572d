#include "pjrt/library.h"

namespace xlaplug {

const Api& Library::Initialized() {
  api_.CheckProcess();
  std::lock_guard lock(mutex_);
  if (!std::exchange(initialize_was_called_, true)) {
    try {
      api_.Call(XLAPLUG_SLOT(PJRT_Plugin_Initialize), [](auto&) {});
    } catch (const Error& error) {
      initialize_error_ = error;
    }
  }
  if (initialize_error_) throw *initialize_error_;
  return api_;
}

NamedValues Library::Attributes() {
  auto result = Initialized().CallOptional(XLAPLUG_SLOT(PJRT_Plugin_Attributes), [](auto&) {});
  return result ? FromPjrt(result->attributes, result->num_attributes) : NamedValues();
}

}  // namespace xlaplug
