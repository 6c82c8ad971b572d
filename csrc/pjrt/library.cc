#include "pjrt/library.h"

#include <set>

namespace xlaplug {
namespace {

// Before this version an extension did not begin with its size.
constexpr int kFirstMinorWithSizedExtensions = 45;

}  // namespace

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
  auto answer = Initialized().CallOptional(XLAPLUG_SLOT(PJRT_Plugin_Attributes), [](auto&) {});
  return answer ? FromPjrt(answer->attributes, answer->num_attributes) : NamedValues();
}

std::vector<Extension> Library::Extensions() const {
  std::vector<Extension> extensions;
  if (api_.minor_version() < kFirstMinorWithSizedExtensions) return extensions;
  std::set<const PJRT_Extension_Base*> seen;
  for (const PJRT_Extension_Base* link = api_.table().extension_start;
       link != nullptr && link->struct_size >= sizeof(*link) && seen.insert(link).second;
       link = link->next) {
    extensions.push_back({ReadEnum(link->type), link->struct_size});
  }
  return extensions;
}

}  // namespace xlaplug
