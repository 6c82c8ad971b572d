#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pjrt/client.h"
#include "pjrt/memory.h"

namespace xlaplug {

// A device of this process or of another one in the job. Its client owns the handle.
struct Device {
  int Id() const;
  int ProcessIndex() const;
  int LocalHardwareId() const;
  std::string Kind() const;
  NamedValues Attributes() const;
  std::vector<Memory> Memories() const;
  Memory DefaultMemory() const;
  // The result is empty if the plugin keeps no statistics.
  std::optional<NamedValues> MemoryStats() const;
  // A stream on which another library can signal that its array is ready, if the plugin has one.
  std::optional<intptr_t> ExternalStream() const;

  bool operator==(const Device& other) const {
    return client == other.client && handle == other.handle;
  }

  std::shared_ptr<Client> client;
  PJRT_Device* handle;
};

// A device and one of its memory spaces. A null `memory` means the default one.
struct Destination {
  const Device& device;
  PJRT_Memory* memory = nullptr;
};

}  // namespace xlaplug
