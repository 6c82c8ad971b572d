#include "pjrt/memory.h"

namespace xlaplug {

int Memory::Id() const {
  auto result =
      client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Id), [&](auto& args) { args.memory = handle; });
  return result.id;
}

std::string Memory::Kind() const {
  auto result =
      client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Kind), [&](auto& args) { args.memory = handle; });
  return CopyString(result.kind, result.kind_size);
}

}  // namespace xlaplug
