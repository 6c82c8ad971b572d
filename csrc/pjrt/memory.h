#pragma once

#include <memory>
#include <string>

#include "pjrt/client.h"

namespace xlaplug {

// A memory space. Its client owns the handle.
struct Memory {
  int Id() const;
  std::string Kind() const;

  std::shared_ptr<Client> client;
  PJRT_Memory* handle;
};

}  // namespace xlaplug
