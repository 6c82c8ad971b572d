#include "pjrt/api.h"

#include <pthread.h>
#include <stdio.h>

#include <utility>

namespace xlaplug {
namespace {

std::string HeaderVersion() {
  return std::to_string(PJRT_API_MAJOR) + "." + std::to_string(PJRT_API_MINOR);
}

}  // namespace

Api::Api(const PJRT_Api* table, std::string path) : table_(table), path_(std::move(path)) {
  [[maybe_unused]] static const int counting_forks =
      pthread_atfork(nullptr, nullptr, [] { ++fork_depth_; });

  if (table == nullptr) {
    throw LoadError(path_, "its GetPjrtApi returned null. Report this to the plugin's vendor.");
  }
  if (table->struct_size < offsetof(PJRT_Api, pjrt_api_version) + sizeof(PJRT_Api_Version)) {
    throw LoadError(path_, "its function table is " + std::to_string(table->struct_size) +
                               " bytes, too short to hold an API version. Rebuild the plugin "
                               "with PJRT_Api.struct_size set.");
  }
  if (table->pjrt_api_version.major_version != PJRT_API_MAJOR) {
    throw LoadError(path_, "it implements PJRT API " + version() + " and xlaplug was built for " +
                               HeaderVersion() +
                               ". Major versions are incompatible: use a build of the plugin "
                               "for major version " +
                               std::to_string(PJRT_API_MAJOR) + ".");
  }
}

std::string Api::version() const {
  return std::to_string(table_->pjrt_api_version.major_version) + "." +
         std::to_string(minor_version());
}

template <typename Args, typename Function>
std::optional<Args> Api::AskAbout(PJRT_Error* error, Slot<Args, Function> slot) const {
  Function* function = Find(slot);
  if (function == nullptr) return std::nullopt;
  Padded<Args> args;
  args.fields.error = error;
  if constexpr (std::is_void_v<std::invoke_result_t<Function, Args*>>) {
    function(&args.fields);
  } else if (PJRT_Error* failure = function(&args.fields)) {
    AskAbout(failure, XLAPLUG_SLOT(PJRT_Error_Destroy));
    return std::nullopt;
  }
  return args.fields;
}

void Api::ThrowStatus(const char* function, PJRT_Error* error) const {
  PJRT_Error_Code code = PJRT_Error_Code_UNKNOWN;
  if (auto answer = AskAbout(error, XLAPLUG_SLOT(PJRT_Error_GetCode))) {
    int value = ReadEnum(answer->code);
    if (value > PJRT_Error_Code_OK && value <= PJRT_Error_Code_UNAUTHENTICATED) code = answer->code;
  }
  auto answer = AskAbout(error, XLAPLUG_SLOT(PJRT_Error_Message));
  std::string message = answer ? CopyString(answer->message, answer->message_size)
                               : "the plugin has no PJRT_Error_Message to say why";
  AskAbout(error, XLAPLUG_SLOT(PJRT_Error_Destroy));
  throw Error(code, std::string(function) + " failed: " + message);
}

void Api::Announce(const char* function) {
  dprintf(announcements_, "{\"function\": \"%s\"}\n", function);
}

void Api::ThrowAbsent(const char* function, size_t offset) const {
  throw Error(PJRT_Error_Code_UNIMPLEMENTED,
              path_ + " has no " + function + ": " +
                  (Reaches(offset) ? "the slot is null" : "its function table ends before it") +
                  " (the plugin implements PJRT API " + version() + ", xlaplug was built for " +
                  HeaderVersion() + "). Use a build of the plugin that implements it.");
}

void Api::ThrowEscaped(const char* function, const std::exception& escaped) const {
  throw Error(PJRT_Error_Code_INTERNAL,
              std::string(function) + " failed: the plugin threw a C++ exception (" +
                  escaped.what() + "). Check the types of the values that it was given.");
}

void Api::ThrowForked() const {
  throw FailedPrecondition(
      path_ +
      " and its clients belong to the parent process: a plugin's threads do not survive a fork. "
      "Start workers with multiprocessing's \"spawn\" method and create a client in each.");
}

void Api::ThrowNull(const char* what) const {
  throw Error(PJRT_Error_Code_INTERNAL, path_ + " reported success but returned a null " + what +
                                            ". Report this to the plugin's vendor.");
}

}  // namespace xlaplug
