// Host transfers, in any layout, on top of a backend's dense copies.
#pragma once

#include "xlaplug/sdk/objects.h"

namespace xlaplug::sdk {

inline PJRT_Device* DeviceOf(PJRT_Device* device, PJRT_Memory* memory) {
  if (memory == nullptr && device == nullptr) throw InvalidArgument("Name a device or a memory.");
  return memory ? FieldsOf(memory).device : device;
}

inline bool IsRowMajor(const PJRT_Buffer_MemoryLayout& layout, const Shape& shape) {
  const auto is = [](const std::vector<int64_t>& wanted, const int64_t* given, size_t count) {
    return std::equal(wanted.begin(), wanted.end(), given, given + count);
  };
  if (ReadEnum(layout.type) == PJRT_Buffer_MemoryLayout_Type_Strides) {
    return is(shape.Strides(), layout.strides.byte_strides, layout.strides.num_byte_strides);
  }
  const auto& tiled = layout.tiled;
  return ReadEnum(layout.type) == PJRT_Buffer_MemoryLayout_Type_Tiled && tiled.num_tiles == 0 &&
         is(shape.RowMajorOrder(), tiled.minor_to_major, tiled.minor_to_major_size);
}

// This copies during the call, which every kind of PJRT_HostBufferSemantics allows.
inline void Put(PJRT_Client_BufferFromHostBuffer_Args& args) {
  PJRT_Device* device = DeviceOf(args.device, args.memory);
  const Shape shape = Shape::Of(args.type, args.dims, args.num_dims);
  const size_t size = shape.ByteSize();
  if (args.device_layout != nullptr && !IsRowMajor(*args.device_layout, shape)) {
    throw Unimplemented(
        "This plugin keeps arrays in row-major order, without tiles. Use that layout.");
  }
  const std::vector<int64_t> dense = shape.Strides();
  const std::vector<int64_t> strides(args.byte_strides, args.byte_strides + args.num_byte_strides);
  const char* data = static_cast<const char*>(args.data);
  std::vector<char> staged;
  if (!strides.empty() && strides != dense) {
    if (strides.size() != dense.size()) throw InvalidArgument("Give one stride for each axis.");
    staged.resize(size);
    Rearrange(shape, data, strides.data(), staged.data(), dense.data());
    data = staged.data();
  }
  Backend& backend = *device->client->backend;
  const Memory memory = backend.Allocate(device->description.id, size);
  if (size != 0) backend.CopyToDevice(device->description.id, memory, data, size);
  args.buffer = new PJRT_Buffer(device, {shape, memory});
  args.done_with_host_buffer = new PJRT_Event;
}

inline std::vector<char> ToHost(const PJRT_Device& device, const Array& array) {
  std::vector<char> bytes(array.shape.ByteSize());
  if (bytes.empty()) return bytes;
  device.client->backend->CopyToHost(device.description.id, bytes.data(), array.memory,
                                     bytes.size());
  return bytes;
}

inline std::vector<int64_t> StridesOf(const PJRT_Buffer_MemoryLayout* layout, const Shape& shape) {
  if (layout == nullptr) return shape.Strides();
  const auto& tiled = layout->tiled;
  if (ReadEnum(layout->type) != PJRT_Buffer_MemoryLayout_Type_Tiled || tiled.num_tiles != 0) {
    throw Unimplemented("A host layout must be an order of the axes, without tiles.");
  }
  const std::vector<int64_t> order(tiled.minor_to_major,
                                   tiled.minor_to_major + tiled.minor_to_major_size);
  const std::vector<int64_t> axes = shape.RowMajorOrder();
  if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    throw InvalidArgument("The host layout must name each axis once.");
  }
  return shape.Strides(order);
}

inline void Read(PJRT_Buffer_ToHostBuffer_Args& args) {
  const size_t size = args.src->shape.ByteSize();
  args.event = nullptr;
  if (args.dst == nullptr) return void(args.dst_size = size);
  if (args.dst_size < size) throw InvalidArgument("The destination is smaller than the array.");
  const Array array = args.src->Get();
  const std::vector<int64_t> strides = StridesOf(args.host_layout, array.shape);
  args.event = new PJRT_Event(
      args.src->device->client->After(array.ready, [=, device = args.src->device, to = args.dst] {
        const std::vector<int64_t> dense = array.shape.Strides();
        if (size == 0) return;
        if (strides == dense) {
          return device->client->backend->CopyToHost(device->description.id, to, array.memory,
                                                     size);
        }
        Rearrange(array.shape, ToHost(*device, array).data(), dense.data(), static_cast<char*>(to),
                  strides.data());
      }));
}

inline void ReadRaw(PJRT_Buffer_CopyRawToHost_Args& args) {
  const Array array = args.buffer->Get();
  const int64_t offset = args.offset, size = args.transfer_size, total = array.shape.ByteSize();
  if (offset < 0 || size < 0 || size > total - offset) {
    throw InvalidArgument("The range lies outside the buffer.");
  }
  args.event = new PJRT_Event(args.buffer->device->client->After(
      array.ready, [=, device = args.buffer->device, to = args.dst] {
        if (size != 0) std::memcpy(to, ToHost(*device, array).data() + offset, size);
      }));
}

// Copies a buffer to another device through host memory.
inline PJRT_Buffer* Copy(PJRT_Buffer& buffer, PJRT_Device* target) {
  const Array source = buffer.Get();
  Backend* backend = target->client->backend.get();
  const int id = target->description.id;
  const Memory memory = backend->Allocate(id, source.shape.ByteSize());
  const Event done = target->client->After(source.ready, [=, device = buffer.device] {
    const std::vector<char> bytes = ToHost(*device, source);
    if (!bytes.empty()) backend->CopyToDevice(id, memory, bytes.data(), bytes.size());
  });
  return new PJRT_Buffer(target, {source.shape, memory, done});
}

}  // namespace xlaplug::sdk
