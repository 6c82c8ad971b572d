#include "pjrt/ffi.h"

#include "pjrt/extensions.h"

namespace xlaplug {
namespace {

// The first fields of the FFI's structs, up to those that hold the versions.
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
struct FfiExtension {
  size_t size;
  int kind;
  void* next;
  FfiMetadata* metadata;
};
struct FfiFrame {
  size_t size;
  FfiExtension* extension;
  const FfiTable* table;
};
constexpr int kMetadataExtension = 1;

struct VersionExchange {
  void* handler;
  FfiVersions versions;
};
thread_local VersionExchange* active_exchange = nullptr;

// This is registered in place of the handler, so that the plugin itself builds the call frame.
void* InterceptHandler(FfiFrame* frame) {
  if (!active_exchange || !frame->extension || frame->extension->kind != kMetadataExtension)
    return nullptr;
  if (const FfiTable* table = frame->table) {
    active_exchange->versions.plugin = {table->version.major_version, table->version.minor_version};
  }
  void* error = reinterpret_cast<void* (*)(FfiFrame*)>(active_exchange->handler)(frame);
  FfiVersion& reported = frame->extension->metadata->version;
  if (error == nullptr)
    active_exchange->versions.handler = {reported.major_version, reported.minor_version};
  reported.major_version = -1;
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

FfiVersions QueryFfiVersions(const Client& client, void* handler) {
  VersionExchange current = {handler, {}};
  active_exchange = &current;
  try {
    RegisterFfiHandler(client, "xlaplug.versions", reinterpret_cast<void*>(InterceptHandler));
  } catch (const Error&) {
    // This is expected: InterceptHandler reports an invalid version, so that it is not registered.
  }
  active_exchange = nullptr;
  return current.versions;
}

}  // namespace xlaplug
