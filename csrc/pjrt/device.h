#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pjrt/client.h"
#include "pjrt/memory.h"

namespace xlaplug {

// A device that this process can address. Its client owns the handle.
struct Device {
  int Id() const;
  int ProcessIndex() const;
  int LocalHardwareId() const;
  std::string Kind() const;
  NamedValues Attributes() const;
  std::vector<Memory> Memories() const;
  Memory DefaultMemory() const;
  // Empty when the plugin keeps no statistics.
  std::optional<NamedValues> MemoryStats() const;

  std::shared_ptr<Client> client;
  PJRT_Device* handle;
};

}  // namespace xlaplug
