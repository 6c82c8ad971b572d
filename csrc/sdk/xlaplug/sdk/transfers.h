// Host transfers, in any layout, on top of a backend's dense copies.
#pragma once

#include "xlaplug/sdk/objects.h"

namespace xlaplug::sdk {

inline PJRT_Device* DeviceOf(PJRT_Device* device, PJRT_Memory* memory) {
  if (memory == nullptr && device == nullptr) throw InvalidArgument("Name a device or a memory.");
  if (memory != nullptr) return FieldsOf(memory).device;
  if (device->IsLocal()) return device;
  throw InvalidArgument(device->description.name + " is in another process. Use a local device.");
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

namespace detail {

inline void CheckRowMajor(const PJRT_Buffer_MemoryLayout* layout, const Shape& shape) {
  if (layout == nullptr || IsRowMajor(*layout, shape)) return;
  throw Unimplemented(
      "This plugin keeps arrays in row-major order, without tiles. Use that layout.");
}

}  // namespace detail

// This copies during the call, which every kind of PJRT_HostBufferSemantics allows.
inline void Put(PJRT_Client_BufferFromHostBuffer_Args& args) {
  PJRT_Device* device = DeviceOf(args.device, args.memory);
  const Shape shape = Shape::Of(args.type, args.dims, args.num_dims);
  const size_t size = shape.ByteSize();
  detail::CheckRowMajor(args.device_layout, shape);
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
  const Memory memory = backend.AllocateArray(device->index, shape);
  if (size != 0) backend.CopyToDevice(device->index, memory, data, size);
  args.buffer = new PJRT_Buffer(device, {shape, memory});
  args.done_with_host_buffer = new PJRT_Event;
}

inline std::vector<char> ToHost(const PJRT_Device& device, const Array& array) {
  std::vector<char> bytes(array.shape.ByteSize());
  if (bytes.empty()) return bytes;
  device.client->backend->CopyToHost(device.index, bytes.data(), array.memory, bytes.size());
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
          return device->client->backend->CopyToHost(device->index, to, array.memory, size);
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

namespace detail {

// The copy goes through host memory.
inline Array CopyArray(const Array& source, PJRT_Device* home, PJRT_Device* target) {
  Backend* backend = target->client->backend.get();
  const Memory memory = backend->AllocateArray(target->index, source.shape);
  const Event done = target->client->After(source.ready, [=] {
    const size_t size = source.shape.ByteSize();
    if (size == 0) return;
    if (home->client->backend->KeepsArraysOnHost()) {
      return backend->CopyToDevice(target->index, memory, source.memory.get(), size);
    }
    backend->CopyToDevice(target->index, memory, ToHost(*home, source).data(), size);
  });
  return {source.shape, memory, done};
}

inline void CreateUninitialized(PJRT_Client_CreateUninitializedBuffer_Args& args) {
  PJRT_Device* device = DeviceOf(args.device, args.memory);
  const Shape shape = Shape::Of(args.shape_element_type, args.shape_dims, args.shape_num_dims);
  CheckRowMajor(args.shape_layout, shape);
  args.buffer = new PJRT_Buffer(
      device, {shape, device->client->backend->AllocateArray(device->index, shape)});
}

// Frameworks expect a type of less than a byte to be packed on a device, and the SDK's is not.
inline bool IsOnHost(const PJRT_Buffer& buffer) {
  const auto* type = element_types::FromCode(ReadEnum(buffer.shape.type));
  return buffer.device->client->backend->KeepsArraysOnHost() && type && type->bits >= 8;
}

}  // namespace detail

inline PJRT_Buffer* Copy(PJRT_Buffer& buffer, PJRT_Device* target) {
  return new PJRT_Buffer(target,
                         detail::CopyArray(buffer.Get(), buffer.device, DeviceOf(target, nullptr)));
}

}  // namespace xlaplug::sdk
