#include "pjrt/upload.h"

#include "pjrt/layout.h"
#include "pjrt/out_of_memory.h"

namespace xlaplug {
namespace {

[[noreturn, gnu::cold]] void RefuseType(const Api& api, const ElementType& type) {
  throw Error(PJRT_Error_Code_UNIMPLEMENTED,
              std::string(type.name) + " needs PJRT API 0." + std::to_string(type.since_minor) +
                  " and this plugin implements " + api.version() + ".",
              "Convert the array to a wider type, or use a newer plugin.");
}

void CheckTypeIsKnown(const Api& api, const ElementType& type) {
  if (api.minor_version() < type.since_minor) RefuseType(api, type);
}

// `done` becomes an event that is ready when the plugin no longer needs the array.
Buffer Upload(const Destination& target, const HostArray& array, SharedSpec&& spec,
              PJRT_HostBufferSemantics semantics, std::optional<Event>& done) {
  const Device& device = target.device;
  const Api& api = device.client->api();
  CheckTypeIsKnown(api, *array.shape.type);
  if (spec == nullptr) spec = MakeSpec(device, array.shape);
  auto result = ExplainErrors(device, [&] {
    return api.Call(XLAPLUG_SLOT(PJRT_Client_BufferFromHostBuffer), [&](auto& args) {
      args.client = device.client->handle();
      args.data = array.data;
      WriteEnum(args.type, array.shape.type->code);
      args.dims = array.shape.dims;
      args.num_dims = array.shape.rank;
      args.host_buffer_semantics = semantics;
      args.device = device.handle;
      args.memory = target.memory;
    });
  });
  done.emplace(api, result.done_with_host_buffer);
  return {std::move(spec), api.NotNull(result.buffer, "buffer")};
}

}  // namespace

Buffer CopyFromHost(const Destination& target, const HostArray& array, SharedSpec spec) {
  std::optional<Event> done;
  return Upload(target, array, std::move(spec), PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                done);
}

Buffer ShareFromHost(const Destination& target, const HostArray& array,
                     std::shared_ptr<void> owner) {
  // Without a callback, we could not know when to release the owner.
  if (!target.device.client->api().Has(XLAPLUG_SLOT(PJRT_Event_OnReady))) {
    return CopyFromHost(target, array);
  }
  std::optional<Event> done;
  Buffer buffer = Upload(target, array, nullptr, PJRT_HostBufferSemantics_kImmutableZeroCopy, done);
  if (Event::KeepUntilEnd(std::make_shared<const Event>(std::move(*done)), owner)) {
    return buffer;
  }
  buffer.ReadyEvent().Await();
  return CopyFromHost(target, array);
}

Buffer ViewOnDevice(const Device& device, const HostArray& array, intptr_t stream,
                    std::shared_ptr<void> owner) {
  const Api& api = device.client->api();
  CheckTypeIsKnown(api, *array.shape.type);
  SharedSpec spec = MakeSpec(device, array.shape);
  RowMajorLayout layout(array.shape.rank);
  // The plugin holds the only reference, so `weak_owner` shows whether it has called back.
  auto* holder =
      new std::shared_ptr<void>(std::make_shared<std::shared_ptr<void>>(std::move(owner)));
  const std::weak_ptr<void> weak_owner = *holder;
  try {
    auto result = api.Call(XLAPLUG_SLOT(PJRT_Client_CreateViewOfDeviceBuffer), [&](auto& args) {
      args.client = device.client->handle();
      args.device_buffer_ptr = const_cast<void*>(array.data);
      args.dims = array.shape.dims;
      args.num_dims = array.shape.rank;
      WriteEnum(args.element_type, array.shape.type->code);
      args.layout = layout.get();
      args.device = device.handle;
      args.stream = stream;
      args.on_delete_callback_arg = holder;
      args.on_delete_callback = [](void*, void* user_arg) {
        delete static_cast<std::shared_ptr<void>*>(user_arg);
      };
    });
    return {std::move(spec), api.NotNull(result.buffer, "buffer"), weak_owner};
  } catch (const Error&) {
    // Some releases of XLA call back when they return an error, and others do not.
    if (!weak_owner.expired()) delete holder;
    throw;
  }
}

}  // namespace xlaplug
