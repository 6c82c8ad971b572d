#include "pjrt/memory.h"

namespace xlaplug {

int Memory::Id() const {
  auto answer =
      client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Id), [&](auto& args) { args.memory = handle; });
  return answer.id;
}

std::string Memory::Kind() const {
  auto answer =
      client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Kind), [&](auto& args) { args.memory = handle; });
  return CopyString(answer.kind, answer.kind_size);
}

}  // namespace xlaplug
