// The function table. To go beyond what Backend offers, replace slots in the result of MakeTable.
#pragma once

#include "xlaplug/sdk/attributes.h"
#include "xlaplug/sdk/profiler.h"
#include "xlaplug/sdk/programs.h"
#include "xlaplug/sdk/slots.h"
#include "xlaplug/sdk/statistics.h"
#include "xlaplug/sdk/transfers.h"

namespace xlaplug::sdk {

inline void CallBack(const PJRT_Event_OnReady_Args& args) {
  // The event is copied, because the callback may destroy the handle.
  Event(args.event->event).OnReady([args](const Event::Outcome& error) {
    args.callback(error ? NewError(error->code, error->what()) : nullptr, args.user_arg);
  });
}

inline Event WhenReady(PJRT_Buffer& buffer) {
  const std::optional<Array> array = buffer.TryGet();
  return array ? array->ready : Event::Failed(InvalidArgument("The buffer has been deleted."));
}

inline void AssignInOrder(PJRT_Client_DefaultDeviceAssignment_Args& args) {
  const int64_t count = int64_t{args.num_replicas} * args.num_partitions;
  const std::vector<PJRT_Device*>& devices =
      detail::DefaultDevices(*args.client, args.num_replicas, args.num_partitions);
  if (args.default_assignment_size < static_cast<size_t>(count)) {
    throw InvalidArgument("default_assignment is too small for the assignment.");
  }
  for (int64_t i = 0; i < count; ++i) args.default_assignment[i] = devices[i]->description.id;
}

inline void FillBasics(PJRT_Api& table) {
  table.PJRT_Error_Destroy = [](auto* a) { DeleteError(a->error); };
  table.PJRT_Error_Message = [](auto* a) {
    Lend(FieldsOf(a->error).message, a->message, a->message_size);
  };
  XLAPLUG_SDK_SLOT(PJRT_Error_GetCode,
                   std::memcpy(&a.code, &FieldsOf(a.error).code, sizeof(a.code)));
  XLAPLUG_SDK_SLOT(PJRT_Plugin_Initialize, {});
  XLAPLUG_SDK_SIZED_SLOT(PJRT_Plugin_Attributes, detail::kLeastAttributesSize,
                         a.attributes = nullptr, a.num_attributes = 0);
  XLAPLUG_SDK_SLOT(PJRT_Event_Destroy, delete a.event);
  XLAPLUG_SDK_SLOT(PJRT_Event_IsReady, a.is_ready = a.event->event.IsReady());
  XLAPLUG_SDK_SLOT(PJRT_Event_Error, a.event->event.Await());
  XLAPLUG_SDK_SLOT(PJRT_Event_Await, a.event->event.Await());
  XLAPLUG_SDK_SLOT(PJRT_Event_OnReady, CallBack(a));
}

inline void FillDevices(PJRT_Api& table) {
  XLAPLUG_SDK_SLOT(PJRT_Client_Destroy, delete a.client);
  XLAPLUG_SDK_SLOT(PJRT_Client_PlatformName,
                   Lend(a.client->name, a.platform_name, a.platform_name_size));
  XLAPLUG_SDK_SLOT(PJRT_Client_PlatformVersion,
                   Lend(a.client->version, a.platform_version, a.platform_version_size));
  XLAPLUG_SDK_SLOT(PJRT_Client_ProcessIndex, a.process_index = a.client->process_index);
  // In a job, JAX tells every client which processes are alive, and aborts if that fails.
  XLAPLUG_SDK_SLOT(PJRT_Client_UpdateGlobalProcessInfo, {});
  XLAPLUG_SDK_SLOT(PJRT_Client_Devices, Lend(a.client->all_devices, a.devices, a.num_devices));
  XLAPLUG_SDK_SLOT(PJRT_Client_AddressableDevices,
                   Lend(a.client->devices, a.addressable_devices, a.num_addressable_devices));
  XLAPLUG_SDK_SLOT(PJRT_Client_AddressableMemories,
                   Lend(a.client->memories, a.addressable_memories, a.num_addressable_memories));
  XLAPLUG_SDK_SLOT(PJRT_Client_LookupDevice, a.device = a.client->Find(a.id));
  XLAPLUG_SDK_SLOT(PJRT_Client_LookupAddressableDevice,
                   a.addressable_device = a.client->FindLocal(a.local_hardware_id));
  XLAPLUG_SDK_SLOT(PJRT_Client_DefaultDeviceAssignment, AssignInOrder(a));
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_Id, a.id = a.device_description->id);
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_ProcessIndex,
                   a.process_index = a.device_description->process_index);
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_Attributes, a.attributes = nullptr, a.num_attributes = 0);
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_Kind,
                   Lend(a.device_description->kind, a.device_kind, a.device_kind_size));
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_DebugString,
                   Lend(a.device_description->name, a.debug_string, a.debug_string_size));
  XLAPLUG_SDK_SLOT(PJRT_DeviceDescription_ToString,
                   Lend(a.device_description->name, a.to_string, a.to_string_size));
  XLAPLUG_SDK_SLOT(PJRT_Device_GetDescription, a.device_description = &a.device->description);
  XLAPLUG_SDK_SLOT(PJRT_Device_IsAddressable, a.is_addressable = a.device->IsLocal());
  XLAPLUG_SDK_SLOT(PJRT_Device_LocalHardwareId, a.local_hardware_id = a.device->index);
  // Old headers left the last field out of this size, though the caller has it.
  XLAPLUG_SDK_SIZED_SLOT(PJRT_Device_AddressableMemories,
                         PJRT_STRUCT_SIZE(PJRT_Device_AddressableMemories_Args, memories),
                         a.memories = a.device->memories, a.num_memories = a.device->IsLocal());
  XLAPLUG_SDK_SLOT(PJRT_Device_DefaultMemory, a.memory = a.device->memories[0]);
  XLAPLUG_SDK_SLOT(PJRT_Device_MemoryStats, detail::ReportMemoryStats(a));
  XLAPLUG_SDK_SLOT(PJRT_Memory_Id, a.id = FieldsOf(a.memory).device->description.id);
  XLAPLUG_SDK_SLOT(PJRT_Memory_Kind, Lend(detail::kMemoryKind, a.kind, a.kind_size));
  XLAPLUG_SDK_SLOT(PJRT_Memory_Kind_Id, a.kind_id = 0);
  XLAPLUG_SDK_SLOT(PJRT_Memory_DebugString,
                   Lend(FieldsOf(a.memory).name, a.debug_string, a.debug_string_size));
  XLAPLUG_SDK_SLOT(PJRT_Memory_ToString,
                   Lend(FieldsOf(a.memory).name, a.to_string, a.to_string_size));
  XLAPLUG_SDK_SLOT(PJRT_Memory_AddressableByDevices, a.devices = &FieldsOf(a.memory).device,
                   a.num_devices = 1);
}

inline void FillBuffers(PJRT_Api& table) {
  XLAPLUG_SDK_SLOT(PJRT_Client_BufferFromHostBuffer, Put(a));
  XLAPLUG_SDK_SLOT(PJRT_Client_CreateUninitializedBuffer, detail::CreateUninitialized(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Destroy, delete a.buffer);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_ElementType,
                   std::memcpy(&a.type, &a.buffer->shape.type, sizeof(a.type)));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Dimensions, Lend(a.buffer->shape.dims, a.dims, a.num_dims));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_UnpaddedDimensions,
                   Lend(a.buffer->shape.dims, a.unpadded_dims, a.num_dims));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_DynamicDimensionIndices, a.dynamic_dim_indices = nullptr,
                   a.num_dynamic_dims = 0);
  XLAPLUG_SDK_SLOT(
      PJRT_Buffer_GetMemoryLayout, a.layout = {},
      Lend(a.buffer->order, a.layout.tiled.minor_to_major, a.layout.tiled.minor_to_major_size));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_OnDeviceSizeInBytes,
                   a.on_device_size_in_bytes = a.buffer->shape.ByteSize());
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Device, a.device = a.buffer->device);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Memory, a.memory = a.buffer->device->memories[0]);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Delete, a.buffer->Delete());
  XLAPLUG_SDK_SLOT(PJRT_Buffer_IsDeleted, a.is_deleted = !a.buffer->TryGet());
  XLAPLUG_SDK_SLOT(PJRT_Buffer_IsOnCpu, a.is_on_cpu = detail::IsOnHost(*a.buffer));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_ReadyEvent, a.event = new PJRT_Event(WhenReady(*a.buffer)));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_ToHostBuffer, Read(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_CopyRawToHost, ReadRaw(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_CopyToDevice, a.dst_buffer = Copy(*a.buffer, a.dst_device));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_CopyToMemory,
                   a.dst_buffer = Copy(*a.buffer, FieldsOf(a.dst_memory).device));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_IncreaseExternalReferenceCount, a.buffer->Refer(+1));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_DecreaseExternalReferenceCount, a.buffer->Refer(-1));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_OpaqueDeviceMemoryDataPointer,
                   a.device_memory_ptr = a.buffer->Refer(0));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_UnsafePointer,
                   a.buffer_pointer = reinterpret_cast<uintptr_t>(a.buffer->Refer(0)));
}

inline void FillPrograms(PJRT_Api& table) {
  XLAPLUG_SDK_SLOT(PJRT_Client_Compile, Compile(a));
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Execute, Execute(a));
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Destroy, delete a.executable);
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_GetExecutable,
                   a.executable = new PJRT_Executable(a.loaded_executable->compiled));
  XLAPLUG_SDK_SLOT(
      PJRT_LoadedExecutable_AddressableDevices,
      Lend(a.executable->compiled->devices, a.addressable_devices, a.num_addressable_devices));
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_GetDeviceAssignment, SerializeAssignment(a));
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Delete, a.executable->deleted = true);
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_IsDeleted, a.is_deleted = a.executable->deleted);
  XLAPLUG_SDK_SLOT(PJRT_Executable_Destroy, delete a.executable);
  XLAPLUG_SDK_SLOT(PJRT_Executable_Name, Lend(a.executable->compiled->details.name,
                                              a.executable_name, a.executable_name_size));
  XLAPLUG_SDK_SLOT(PJRT_Executable_NumReplicas, a.num_replicas = a.executable->compiled->replicas);
  XLAPLUG_SDK_SLOT(PJRT_Executable_NumPartitions,
                   a.num_partitions = a.executable->compiled->partitions);
  XLAPLUG_SDK_SLOT(PJRT_Executable_NumOutputs,
                   a.num_outputs = a.executable->compiled->program->ResultCount());
  XLAPLUG_SDK_SLOT(PJRT_Executable_OutputElementTypes,
                   Lend(WithShapes(a.executable).types, a.output_types, a.num_output_types));
  XLAPLUG_SDK_SLOT(PJRT_Executable_OutputDimensions, a.dims = WithShapes(a.executable).dims.data(),
                   Lend(a.executable->compiled->ranks, a.dim_sizes, a.num_outputs));
  XLAPLUG_SDK_SLOT(PJRT_Executable_OutputMemoryKinds, ReportMemoryKinds(a));
  XLAPLUG_SDK_SLOT(PJRT_Executable_Fingerprint,
                   Lend(a.executable->compiled->fingerprint, a.executable_fingerprint,
                        a.executable_fingerprint_size));
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Fingerprint,
                   Lend(a.executable->compiled->fingerprint, a.executable_fingerprint,
                        a.executable_fingerprint_size));
  XLAPLUG_SDK_SLOT(PJRT_Executable_SizeOfGeneratedCodeInBytes,
                   a.size_in_bytes = a.executable->compiled->details.code_bytes);
  XLAPLUG_SDK_SLOT(PJRT_Executable_GetCostAnalysis, detail::ReportCosts(a));
  // Old headers end before the peak.
  XLAPLUG_SDK_SIZED_SLOT(
      PJRT_Executable_GetCompiledMemoryStats,
      PJRT_STRUCT_SIZE(PJRT_Executable_GetCompiledMemoryStats_Args, host_temp_size_in_bytes),
      detail::ReportMemoryUse(a));
  XLAPLUG_SDK_SLOT(PJRT_Executable_OptimizedProgram, detail::ReportOptimizedProgram(a));
  XLAPLUG_SDK_SLOT(PJRT_Executable_Serialize, detail::Serialize(a));
  // Old headers end before the options.
  XLAPLUG_SDK_SIZED_SLOT(
      PJRT_Executable_DeserializeAndLoad,
      PJRT_STRUCT_SIZE(PJRT_Executable_DeserializeAndLoad_Args, loaded_executable),
      detail::Deserialize(a));
}

namespace detail {

// Frameworks use these bytes only in the keys of their caches.
inline std::string SerializeTopology(const PJRT_Client& client) {
  std::string bytes = BytesField(1, client.name) + BytesField(2, client.version);
  for (const PJRT_DeviceDescription* device : client.descriptions) {
    bytes += BytesField(3, IntegerField(1, device->id) + IntegerField(2, device->process_index) +
                               BytesField(3, device->kind));
  }
  return bytes;
}

inline void FillTopology(PJRT_Api& table) {
  XLAPLUG_SDK_SLOT(PJRT_Client_TopologyDescription, a.topology = a.client->topology.handle());
  XLAPLUG_SDK_SLOT(PJRT_TopologyDescription_Destroy, {});
  XLAPLUG_SDK_SLOT(
      PJRT_TopologyDescription_PlatformName,
      Lend(ClientTopology::ClientOf(a.topology).name, a.platform_name, a.platform_name_size));
  XLAPLUG_SDK_SLOT(PJRT_TopologyDescription_PlatformVersion,
                   Lend(ClientTopology::ClientOf(a.topology).version, a.platform_version,
                        a.platform_version_size));
  XLAPLUG_SDK_SLOT(
      PJRT_TopologyDescription_GetDeviceDescriptions,
      Lend(ClientTopology::ClientOf(a.topology).descriptions, a.descriptions, a.num_descriptions));
  XLAPLUG_SDK_SLOT(PJRT_TopologyDescription_Attributes, a.attributes = nullptr,
                   a.num_attributes = 0);
  XLAPLUG_SDK_SLOT(PJRT_TopologyDescription_Serialize,
                   HandOver(SerializeTopology(ClientTopology::ClientOf(a.topology)), a,
                            a.serialized_topology, a.serialized_topology_deleter));
}

}  // namespace detail

template <typename BackendType>
void CreateClient(PJRT_Client_Create_Args& args) {
  Options options(args.create_options, args.num_options);
  auto backend = std::make_unique<BackendType>(options, Store(args));
  options.RefuseTheRest();
  args.client = new PJRT_Client(std::move(backend));
}

template <typename BackendType>
PJRT_Api MakeTable() {
  PJRT_Api table{};
  table.struct_size = kTableSize;
  table.extension_start = detail::EmptyProfiler();
  table.pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, nullptr, 0, kMinorVersion};
  for (auto* fill :
       {FillWithAbsent, FillBasics, FillDevices, FillBuffers, FillPrograms, detail::FillTopology}) {
    fill(table);
  }
  XLAPLUG_SDK_SIZED_SLOT(PJRT_Client_Create, PJRT_STRUCT_SIZE(PJRT_Client_Create_Args, client),
                         CreateClient<BackendType>(a));
  XLAPLUG_SDK_SIZED_SLOT(
      PJRT_Plugin_Attributes, detail::kLeastAttributesSize,
      Lend(detail::Interned(BackendType::PluginAttributes()), a.attributes, a.num_attributes));
  return table;
}

}  // namespace xlaplug::sdk
