#include "pjrt/api.h"

#include <pthread.h>
#include <stdio.h>

#include <algorithm>
#include <new>
#include <typeinfo>
#include <utility>
#include <variant>

namespace xlaplug {
namespace {

// Before this version, an extension struct did not begin with its size.
constexpr int kFirstMinorWithSizedExtensions = 45;

std::string HeaderVersion() {
  return std::to_string(PJRT_API_MAJOR) + "." + std::to_string(PJRT_API_MINOR);
}

}  // namespace

Api::Api(const PJRT_Api* table, std::string path) : table_(table), path_(std::move(path)) {
  [[maybe_unused]] static const int counting_forks =
      pthread_atfork(nullptr, nullptr, [] { ++fork_depth_; });

  if (table == nullptr) {
    throw LoadError(path_, "its GetPjrtApi returned null", "Report this to the plugin's vendor.");
  }
  if (table->struct_size < offsetof(PJRT_Api, pjrt_api_version) + sizeof(PJRT_Api_Version)) {
    throw LoadError(path_,
                    "its function table is " + std::to_string(table->struct_size) +
                        " bytes, too short to hold an API version",
                    "Rebuild the plugin with PJRT_Api.struct_size set.");
  }
  if (table->pjrt_api_version.major_version != PJRT_API_MAJOR) {
    throw LoadError(
        path_,
        "it implements PJRT API " + version() + " and xlaplug was built for " + HeaderVersion() +
            ", and major versions are incompatible",
        "Use a build of the plugin for major version " + std::to_string(PJRT_API_MAJOR) + ".");
  }
  if (HasShuffledSlots(*table)) {
    throw LoadError(path_,
                    "it implements PJRT API " + version() +
                        ", whose function table is in an order that no other version has",
                    "Use an older or a newer build of the plugin.");
  }
  table_size_ = TableSize(*table);
}

std::string Api::version() const {
  return std::to_string(table_->pjrt_api_version.major_version) + "." +
         std::to_string(minor_version());
}

std::vector<const PJRT_Extension_Base*> Api::Extensions() const {
  std::vector<const PJRT_Extension_Base*> chain;
  if (minor_version() < kFirstMinorWithSizedExtensions) return chain;
  for (const PJRT_Extension_Base* link = table_->extension_start;
       link != nullptr && link->struct_size >= sizeof(*link) &&
       std::find(chain.begin(), chain.end(), link) == chain.end();
       link = link->next) {
    chain.push_back(link);
  }
  return chain;
}

const PJRT_Extension_Base* Api::FindExtension(int id) const {
  for (const PJRT_Extension_Base* extension : Extensions()) {
    if (ReadEnum(extension->type) == id) return extension;
  }
  return nullptr;
}

template <typename Args, typename Function>
std::optional<Args> Api::CallErrorFunction(PJRT_Error* error, Slot<Args, Function> slot) const {
  Function* function = Find(slot);
  if (function == nullptr) return std::nullopt;
  Padded<Args> args;
  args.fields.error = error;
  if constexpr (std::is_void_v<std::invoke_result_t<Function, Args*>>) {
    function(&args.fields);
  } else if (PJRT_Error* failure = function(&args.fields)) {
    CallErrorFunction(failure, XLAPLUG_SLOT(PJRT_Error_Destroy));
    return std::nullopt;
  }
  return args.fields;
}

void Api::DestroyError(PJRT_Error* error) const {
  if (error != nullptr) CallErrorFunction(error, XLAPLUG_SLOT(PJRT_Error_Destroy));
}

void Api::ThrowStatus(const char* function, PJRT_Error* error) const {
  PJRT_Error_Code code = PJRT_Error_Code_UNKNOWN;
  if (auto result = CallErrorFunction(error, XLAPLUG_SLOT(PJRT_Error_GetCode))) {
    int value = ReadEnum(result->code);
    if (value > PJRT_Error_Code_OK && value <= PJRT_Error_Code_UNAUTHENTICATED) code = result->code;
  }
  auto result = CallErrorFunction(error, XLAPLUG_SLOT(PJRT_Error_Message));
  const std::string message = result ? CopyString(result->message, result->message_size) : "";
  DestroyError(error);
  throw Error(code,
              std::string(function) +
                  " failed: " + (result ? message : "the plugin has no PJRT_Error_Message"),
              "", message);
}

void Api::LogCall(const char* function) {
  dprintf(call_log_, "{\"function\": \"%s\"}\n", function);
}

void Api::ThrowAbsent(const char* function, int extension, size_t offset) const {
  const char* reason = AddressOf(extension, offset) ? "the slot is null"
                       : extension == kMainTable    ? "its function table ends before it"
                                                    : "that extension is absent or too old";
  throw Error(PJRT_Error_Code_UNIMPLEMENTED,
              path_ + " has no " + function + ": " + reason + " (the plugin implements PJRT API " +
                  version() + ", xlaplug was built for " + HeaderVersion() + ").",
              "Use a build of the plugin that implements it.");
}

void Api::ThrowCppException(const char* function, const std::exception& escaped) const {
  if (dynamic_cast<const std::bad_alloc*>(&escaped)) {
    throw Error(PJRT_Error_Code_RESOURCE_EXHAUSTED,
                std::string(function) + " failed: the host has no memory left.",
                "Free memory, use smaller arrays, or raise ulimit -v.");
  }
  const bool is_wrong_type = dynamic_cast<const std::bad_variant_access*>(&escaped) ||
                             dynamic_cast<const std::bad_cast*>(&escaped);
  throw Error(
      PJRT_Error_Code_INTERNAL,
      std::string(function) + " failed: the plugin threw a C++ exception (" + escaped.what() + ").",
      is_wrong_type ? "Check the types of the values that it was given." : "", escaped.what());
}

void Api::ThrowForked() const {
  throw FailedPrecondition(
      path_ +
          " and its clients belong to the parent process: a plugin's threads do not survive a "
          "fork.",
      "Start workers with multiprocessing's \"spawn\" method and create a client in each.");
}

void Api::ThrowNull(const char* what) const {
  throw Error(PJRT_Error_Code_INTERNAL,
              path_ + " reported success but returned a null " + what + ".",
              "Report this to the plugin's vendor.");
}

}  // namespace xlaplug
