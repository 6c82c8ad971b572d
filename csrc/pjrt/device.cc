#include "pjrt/device.h"

#include "pjrt/extensions.h"

namespace xlaplug {
namespace {

template <typename Args, typename Function>
Args Query(const Device& device, Slot<Args, Function> slot) {
  return device.client->api().Call(slot, [&](auto& args) { args.device = device.handle; });
}

template <typename Args, typename Function>
Args QueryDescription(const Device& device, Slot<Args, Function> slot) {
  const Api& api = device.client->api();
  PJRT_DeviceDescription* description =
      api.NotNull(Query(device, XLAPLUG_SLOT(PJRT_Device_GetDescription)).device_description,
                  "device description");
  return api.Call(slot, [&](auto& args) { args.device_description = description; });
}

}  // namespace

int Device::Id() const {
  return QueryDescription(*this, XLAPLUG_SLOT(PJRT_DeviceDescription_Id)).id;
}

int Device::ProcessIndex() const {
  return QueryDescription(*this, XLAPLUG_SLOT(PJRT_DeviceDescription_ProcessIndex)).process_index;
}

int Device::LocalHardwareId() const {
  return Query(*this, XLAPLUG_SLOT(PJRT_Device_LocalHardwareId)).local_hardware_id;
}

std::string Device::Kind() const {
  auto result = QueryDescription(*this, XLAPLUG_SLOT(PJRT_DeviceDescription_Kind));
  return CopyString(result.device_kind, result.device_kind_size);
}

NamedValues Device::Attributes() const {
  auto result = QueryDescription(*this, XLAPLUG_SLOT(PJRT_DeviceDescription_Attributes));
  return FromPjrt(result.attributes, result.num_attributes);
}

std::vector<Memory> Device::Memories() const {
  auto result = Query(*this, XLAPLUG_SLOT(PJRT_Device_AddressableMemories));
  std::vector<Memory> memories;
  for (auto* memory : client->api().CopyHandles(result.memories, result.num_memories, "memory")) {
    memories.push_back({client, memory});
  }
  return memories;
}

Memory Device::DefaultMemory() const {
  auto result = Query(*this, XLAPLUG_SLOT(PJRT_Device_DefaultMemory));
  return {client, client->api().NotNull(result.memory, "memory")};
}

std::optional<NamedValues> Device::MemoryStats() const {
  auto stats = client->api().CallOptional(XLAPLUG_SLOT(PJRT_Device_MemoryStats),
                                          [&](auto& args) { args.device = handle; });
  if (!stats) return std::nullopt;
  NamedValues values = {{"bytes_in_use", stats->bytes_in_use}};
#define XLAPLUG_ADD_IF_SET(field) \
  if (stats->field##_is_set) values.emplace_back(#field, stats->field)
  XLAPLUG_ADD_IF_SET(peak_bytes_in_use);
  XLAPLUG_ADD_IF_SET(num_allocs);
  XLAPLUG_ADD_IF_SET(largest_alloc_size);
  XLAPLUG_ADD_IF_SET(bytes_limit);
  XLAPLUG_ADD_IF_SET(bytes_reserved);
  XLAPLUG_ADD_IF_SET(peak_bytes_reserved);
  XLAPLUG_ADD_IF_SET(bytes_reservable_limit);
  XLAPLUG_ADD_IF_SET(largest_free_block_bytes);
  XLAPLUG_ADD_IF_SET(pool_bytes);
  XLAPLUG_ADD_IF_SET(peak_pool_bytes);
#undef XLAPLUG_ADD_IF_SET
  return values;
}

std::optional<intptr_t> Device::ExternalStream() const {
  auto result = client->api().CallOptional(kGetStream, [&](auto& args) { args.device = handle; });
  return result ? std::optional(result->stream) : std::nullopt;
}

}  // namespace xlaplug
