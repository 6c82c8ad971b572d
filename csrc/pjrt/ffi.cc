#include "pjrt/ffi.h"

#include "pjrt/extensions.h"

namespace xlaplug {
namespace {

// The leading fields of the FFI's structs, as far as the exchange of versions goes.
struct FfiVersion {
  size_t size;
  void* extensions;
  int major_version;
  int minor_version;
};
struct FfiTable {
  size_t size;
  void* extensions;
  FfiVersion version;
};
struct FfiMetadata {
  size_t size;
  FfiVersion version;
};
struct FfiQuestion {
  size_t size;
  int kind;
  void* next;
  FfiMetadata* metadata;
};
struct FfiFrame {
  size_t size;
  FfiQuestion* question;
  const FfiTable* table;
};
constexpr int kMetadataQuestion = 1;

struct Meeting {
  void* handler;
  FfiVersions versions;
};
thread_local Meeting* meeting = nullptr;

// Stands between plugin and handler, so that the frame is the plugin's own and not our guess.
void* Overhear(FfiFrame* frame) {
  if (!meeting || !frame->question || frame->question->kind != kMetadataQuestion) return nullptr;
  if (const FfiTable* table = frame->table) {
    meeting->versions.plugin = {table->version.major_version, table->version.minor_version};
  }
  void* error = reinterpret_cast<void* (*)(FfiFrame*)>(meeting->handler)(frame);
  FfiVersion& stated = frame->question->metadata->version;
  if (error == nullptr) meeting->versions.handler = {stated.major_version, stated.minor_version};
  stated.major_version = -1;
  return error;
}

}  // namespace

void RegisterFfiHandler(const Client& client, std::string_view name, void* handler) {
  const std::string platform = client.PlatformName();
  client.api().Call(kRegisterHandler, [&](auto& args) {
    args.name = name.data();
    args.name_size = name.size();
    args.handler = handler;
    args.platform = platform.data();
    args.platform_size = platform.size();
  });
}

FfiVersions AskFfiVersions(const Client& client, void* handler) {
  Meeting current = {handler, {}};
  meeting = &current;
  try {
    RegisterFfiHandler(client, "xlaplug.versions", reinterpret_cast<void*>(Overhear));
  } catch (const Error&) {
    // Overhear asks to be refused.
  }
  meeting = nullptr;
  return current.versions;
}

}  // namespace xlaplug
