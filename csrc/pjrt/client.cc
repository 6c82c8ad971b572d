#include "pjrt/client.h"

namespace xlaplug {

Client::Client(Library& library, const NamedValues& options, std::shared_ptr<KeyValueStore> store,
               ClientTraits traits)
    : api_(library.Initialized()), store_(std::move(store)), traits_(std::move(traits)) {
  const std::vector<PJRT_NamedValue> values = ToPjrt(options);
  auto created = api_.Call(XLAPLUG_SLOT(PJRT_Client_Create), [&](auto& args) {
    args.create_options = values.data();
    args.num_options = values.size();
    if (store_) SetStoreCallbacks(args, store_);
  });
  handle_ = api_.NotNull(created.client, "client");
}

Client::~Client() {
  donated_handles_.DestroyAll();
  api_.Release(XLAPLUG_SLOT(PJRT_Client_Destroy), WithHandle());
}

std::string Client::PlatformName() const {
  auto result = api_.Call(XLAPLUG_SLOT(PJRT_Client_PlatformName), WithHandle());
  return CopyString(result.platform_name, result.platform_name_size);
}

std::string Client::PlatformVersion() const {
  auto result = api_.Call(XLAPLUG_SLOT(PJRT_Client_PlatformVersion), WithHandle());
  return CopyString(result.platform_version, result.platform_version_size);
}

int Client::ProcessIndex() const {
  return api_.Call(XLAPLUG_SLOT(PJRT_Client_ProcessIndex), WithHandle()).process_index;
}

std::vector<PJRT_Device*> Client::AddressableDevices() const {
  auto result = api_.Call(XLAPLUG_SLOT(PJRT_Client_AddressableDevices), WithHandle());
  return api_.CopyHandles(result.addressable_devices, result.num_addressable_devices, "device");
}

std::vector<PJRT_Device*> Client::AllDevices() const {
  auto result = api_.CallOptional(XLAPLUG_SLOT(PJRT_Client_Devices), WithHandle());
  if (!result) return AddressableDevices();
  return api_.CopyHandles(result->devices, result->num_devices, "device");
}

}  // namespace xlaplug
