#pragma once

#include <memory>
#include <string>

#include "pjrt/client.h"

namespace xlaplug {

// A memory space. Its client owns the handle.
struct Memory {
  auto WithHandle() const {
    return [this](auto& args) { args.memory = handle; };
  }
  int Id() const { return client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Id), WithHandle()).id; }
  std::string Kind() const {
    auto result = client->api().Call(XLAPLUG_SLOT(PJRT_Memory_Kind), WithHandle());
    return CopyString(result.kind, result.kind_size);
  }

  std::shared_ptr<Client> client;
  PJRT_Memory* handle;
};

}  // namespace xlaplug
