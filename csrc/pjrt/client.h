#pragma once

#include <string>
#include <vector>

#include "pjrt/donated.h"
#include "pjrt/key_value_store.h"
#include "pjrt/library.h"

namespace xlaplug {

// Facts that come from the plugin's Python class, because PJRT has no query for them.
struct ClientTraits {
  // The allocator's options, as an out-of-memory error shows them.
  std::string allocator_options;
  // DLPack's number for this kind of device, or 0.
  int dlpack_device_type = 0;
};

// Devices, memories, buffers and executables each hold a shared_ptr to their client, so it is
// destroyed last whatever the order in which they are dropped.
class Client {
 public:
  Client(Library& library, const NamedValues& options, std::shared_ptr<KeyValueStore> store,
         ClientTraits traits);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  const Api& api() const { return api_; }
  PJRT_Client* handle() const { return handle_; }
  const ClientTraits& traits() const { return traits_; }
  DonatedHandles& donated_handles() const { return donated_handles_; }

  std::string PlatformName() const;
  std::string PlatformVersion() const;
  int ProcessIndex() const;
  std::vector<PJRT_Device*> AddressableDevices() const;
  // The devices of all processes in the job.
  std::vector<PJRT_Device*> AllDevices() const;

  void ThrowIfRankFailed(const Error& error) const {
    if (store_) store_->ThrowIfRankFailed(error);
  }

 private:
  auto WithHandle() const {
    return [this](auto& args) { args.client = handle_; };
  }

  const Api& api_;
  std::shared_ptr<KeyValueStore> store_;
  ClientTraits traits_;
  PJRT_Client* handle_;
  mutable DonatedHandles donated_handles_{api_};
};

}  // namespace xlaplug
