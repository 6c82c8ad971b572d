#include "pjrt/buffer.h"

#include <utility>

#include "pjrt/layout.h"
#include "pjrt/out_of_memory.h"

namespace xlaplug {

void Buffer::Destroy() const noexcept {
  if (donation_end_ && device().client->donated_handles().Keep(handle_, donation_end_)) return;
  api().Release(XLAPLUG_SLOT(PJRT_Buffer_Destroy), WithHandle());
}

void Buffer::QueryShape() {
  const int code = ReadEnum(api().Call(XLAPLUG_SLOT(PJRT_Buffer_ElementType), WithHandle()).type);
  const ElementType* type = element_types::FromCode(code);
  if (type == nullptr) {
    throw Error(PJRT_Error_Code_UNIMPLEMENTED,
                "The program returns PJRT element type " + std::to_string(code) +
                    ", which NumPy does not have.",
                "Make it return arrays of numbers only.");
  }
  auto plain = api().Call(XLAPLUG_SLOT(PJRT_Buffer_Dimensions), WithHandle());
  spec_ = MakeSpec(device(), ShapeView{type, plain.dims, plain.num_dims});
  auto dynamic =
      api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_DynamicDimensionIndices), WithHandle());
  is_dynamic_ = (dynamic && dynamic->num_dynamic_dims != 0) || UnpaddedDimensions() != shape().dims;
}

std::vector<int64_t> Buffer::UnpaddedDimensions() const {
  auto exact = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_UnpaddedDimensions), WithHandle());
  if (!exact) return shape().dims;
  return {exact->unpadded_dims, exact->unpadded_dims + exact->num_dims};
}

Memory Buffer::MemorySpace() const {
  if (PJRT_Memory* last = last_memory_) return {device().client, last};
  if (delete_was_called()) CheckNotDeleted();
  auto result = api().Call(XLAPLUG_SLOT(PJRT_Buffer_Memory), WithHandle());
  return {device().client, api().NotNull(result.memory, "memory")};
}

bool Buffer::IsOnCpu() const {
  if (delete_was_called()) CheckNotDeleted();
  auto result = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_IsOnCpu), WithHandle());
  return result && result->is_on_cpu;
}

bool Buffer::IsDense() const {
  if (shape().type->bits < 8) return false;
  const size_t rank = shape().dims.size();
  if (rank == 0) return true;
  auto result = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_GetMemoryLayout), WithHandle());
  if (!result) return rank == 1;
  if (ReadEnum(result->layout.type) != PJRT_Buffer_MemoryLayout_Type_Tiled) {
    const auto& strides = result->layout.strides;
    return rank == 1 && strides.num_byte_strides == 1 &&
           strides.byte_strides[0] == shape().type->bits / 8;
  }
  const auto& layout = result->layout.tiled;
  const int64_t* order = layout.minor_to_major;
  return layout.num_tiles == 0 && layout.minor_to_major_size == rank &&
         std::is_sorted(order, order + rank, std::greater<>());
}

bool Buffer::IsHostArray() const {
  using Storage = BufferSpec::Storage;
  if (delete_was_called()) CheckNotDeleted();
  const Storage known = spec_->storage.load(std::memory_order_relaxed);
  if (known == Storage::kHostArray) return true;
  if (!IsOnCpu() || !Pin::IsSupported(api()) || !IsDense()) return false;
  if (known == Storage::kUnknown) spec_->storage = Storage::kHostArray;
  return true;
}

Event Buffer::ReadyEvent() const {
  if (IsKnownDeleted()) CheckNotDeleted();
  auto result = api().Call(XLAPLUG_SLOT(PJRT_Buffer_ReadyEvent), WithHandle());
  return {api(), result.event};
}

void Buffer::CopyToHost(void* destination, size_t size) const {
  if (size == 0) return ReadyEvent().Await();
  const std::shared_ptr<void> owner = ExternalOwner();
  CheckNotDeleted();
  RowMajorLayout layout(shape().dims.size());
  auto result = api().Call(XLAPLUG_SLOT(PJRT_Buffer_ToHostBuffer), [&](auto& args) {
    args.src = handle_;
    args.host_layout = layout.get();
    args.dst = destination;
    args.dst_size = size;
  });
  Event(api(), result.event).Await();
}

Buffer Buffer::CopyTo(const Destination& target) const {
  const std::shared_ptr<void> owner = ExternalOwner();
  CheckNotDeleted();
  const auto start = [&] {
    if (target.memory == nullptr) {
      auto result = api().Call(XLAPLUG_SLOT(PJRT_Buffer_CopyToDevice), [&](auto& args) {
        args.buffer = handle_;
        args.dst_device = target.device.handle;
      });
      return result.dst_buffer;
    }
    auto result = api().Call(XLAPLUG_SLOT(PJRT_Buffer_CopyToMemory), [&](auto& args) {
      args.buffer = handle_;
      args.dst_memory = target.memory;
    });
    return result.dst_buffer;
  };
  PJRT_Buffer* copy;
  try {
    copy = ExplainErrors(target.device, start);
  } catch (const Error&) {
    CheckNotDeleted();  // Another thread may have deleted it during the call.
    throw;
  }
  Buffer buffer(MakeSpec(target.device, shape()), api().NotNull(copy, "buffer"));
  if (owner) Event::KeepOrWait(std::make_shared<const Event>(buffer.ReadyEvent()), owner);
  return buffer;
}

void Buffer::Delete() {
  if (IsDeleted()) return;
  try {
    if (api().Has(XLAPLUG_SLOT(PJRT_Buffer_Memory))) last_memory_ = MemorySpace().handle;
  } catch (const Error&) {
    // The device memory is freed even if the memory space is unknown.
  }
  if (delete_was_called_.exchange(true)) return;
  api().Call(XLAPLUG_SLOT(PJRT_Buffer_Delete), WithHandle());
}

void Buffer::MarkDonated(std::shared_ptr<const Event> program_end) const {
  if (!was_donated_.exchange(true)) donation_end_ = std::move(program_end);
}

bool Buffer::IsDeleted() const {
  if (IsKnownDeleted()) return true;
  auto result = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_IsDeleted), WithHandle());
  return result && result->is_deleted;
}

void Buffer::CheckNotDeleted() const {
  if (IsDeleted()) throw DeletedBufferError("This buffer", *this);
}

bool Buffer::Pin::IsSupported(const Api& api) {
  return api.Has(XLAPLUG_SLOT(PJRT_Buffer_IncreaseExternalReferenceCount)) &&
         api.Has(XLAPLUG_SLOT(PJRT_Buffer_OpaqueDeviceMemoryDataPointer));
}

Buffer::Pin::Pin(const Buffer& buffer) : buffer_(buffer), owner_(buffer.ExternalOwner()) {
  buffer.api().Call(XLAPLUG_SLOT(PJRT_Buffer_IncreaseExternalReferenceCount), buffer.WithHandle());
  ++buffer.pins_;
  try {
    data_ = buffer.api()
                .Call(XLAPLUG_SLOT(PJRT_Buffer_OpaqueDeviceMemoryDataPointer), buffer.WithHandle())
                .device_memory_ptr;
  } catch (const Error&) {
    Unpin();
    throw;
  }
}

void Buffer::Pin::Unpin() const {
  buffer_.api().Release(XLAPLUG_SLOT(PJRT_Buffer_DecreaseExternalReferenceCount),
                        buffer_.WithHandle());
  --buffer_.pins_;
}

Error DeletedBufferError(const std::string& subject, const Buffer& buffer) {
  const std::string deleted = subject + " (" + buffer.shape().view().ToString() + ") was deleted";
  if (buffer.delete_was_called()) {
    return FailedPrecondition(deleted + ".", "Put the array on the device again.");
  }
  return FailedPrecondition(deleted + " when it was donated to a program.",
                            "Use that program's result instead.");
}

}  // namespace xlaplug
