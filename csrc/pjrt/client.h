#pragma once

#include <string>
#include <vector>

#include "pjrt/key_value_store.h"
#include "pjrt/library.h"

namespace xlaplug {

// Devices, memories, buffers and executables each hold a shared_ptr to their client, so it is
// destroyed last whatever the order in which they are dropped.
class Client {
 public:
  Client(Library& library, const NamedValues& options, std::shared_ptr<KeyValueStore> store);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  const Api& api() const { return api_; }
  PJRT_Client* handle() const { return handle_; }

  std::string PlatformName() const;
  std::string PlatformVersion() const;
  int ProcessIndex() const;
  std::vector<PJRT_Device*> AddressableDevices() const;

 private:
  const Api& api_;
  KeyValueCallbacks callbacks_;
  PJRT_Client* handle_;
};

}  // namespace xlaplug
