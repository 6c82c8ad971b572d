#include "pjrt/buffer.h"

#include <utility>

#include "pjrt/exhaustion.h"
#include "pjrt/layout.h"

namespace xlaplug {

void Buffer::Destroy() const noexcept {
  api().Release(XLAPLUG_SLOT(PJRT_Buffer_Destroy), WithHandle());
}

void Buffer::AskForShape() {
  const int code = ReadEnum(api().Call(XLAPLUG_SLOT(PJRT_Buffer_ElementType), WithHandle()).type);
  const ElementType* type = ElementTypeWithCode(code);
  if (type == nullptr) {
    throw Error(PJRT_Error_Code_UNIMPLEMENTED,
                "The program returns PJRT element type " + std::to_string(code) +
                    ", which NumPy does not have.",
                "Make it return arrays of numbers only.");
  }
  // The two differ only for a dynamic dimension, where the plain one is the bound.
  auto plain = api().Call(XLAPLUG_SLOT(PJRT_Buffer_Dimensions), WithHandle());
  std::vector<int64_t> dims(plain.dims, plain.dims + plain.num_dims);
  if (auto exact = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_UnpaddedDimensions), WithHandle())) {
    const std::vector<int64_t> bounds = dims;
    dims.assign(exact->unpadded_dims, exact->unpadded_dims + exact->num_dims);
    has_padding_ = dims != bounds;
  }
  spec_ = MakeSpec(device(), {type, std::move(dims)});
}

Memory Buffer::InMemory() const {
  if (PJRT_Memory* last = last_memory_) return {device().client, last};
  if (delete_was_called()) CheckNotDeleted();
  auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_Memory), WithHandle());
  return {device().client, api().NotNull(answer.memory, "memory")};
}

bool Buffer::IsOnCpu() const {
  if (delete_was_called()) CheckNotDeleted();
  auto answer = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_IsOnCpu), WithHandle());
  return answer && answer->is_on_cpu;
}

bool Buffer::IsDense() const {
  if (has_padding_ || shape().type->bits < 8) return false;
  const size_t rank = shape().dims.size();
  if (rank == 0) return true;
  auto answer = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_GetMemoryLayout), WithHandle());
  if (!answer) return rank == 1;
  if (ReadEnum(answer->layout.type) != PJRT_Buffer_MemoryLayout_Type_Tiled) {
    const auto& strides = answer->layout.strides;
    return rank == 1 && strides.num_byte_strides == 1 &&
           strides.byte_strides[0] == shape().type->bits / 8;
  }
  const auto& layout = answer->layout.tiled;
  const int64_t* order = layout.minor_to_major;
  return layout.num_tiles == 0 && layout.minor_to_major_size == rank &&
         std::is_sorted(order, order + rank, std::greater<>());
}

Event Buffer::ReadyEvent() const {
  if (delete_was_called()) CheckNotDeleted();
  auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_ReadyEvent), WithHandle());
  return {api(), answer.event};
}

void Buffer::CopyToHost(void* destination, size_t size) const {
  if (size == 0) return ReadyEvent().Await();
  const std::shared_ptr<void> lender = Lender();
  CheckNotDeleted();
  RowMajorLayout layout(shape().dims.size());
  auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_ToHostBuffer), [&](auto& args) {
    args.src = handle_;
    args.host_layout = layout.get();
    args.dst = destination;
    args.dst_size = size;
  });
  Event(api(), answer.event).Await();
}

Buffer Buffer::CopyTo(const Place& place) const {
  const std::shared_ptr<void> lender = Lender();
  CheckNotDeleted();
  const auto start = [&] {
    if (place.memory == nullptr) {
      auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_CopyToDevice), [&](auto& args) {
        args.buffer = handle_;
        args.dst_device = place.device.handle;
      });
      return answer.dst_buffer;
    }
    auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_CopyToMemory), [&](auto& args) {
      args.buffer = handle_;
      args.dst_memory = place.memory;
    });
    return answer.dst_buffer;
  };
  PJRT_Buffer* copy;
  try {
    copy = ExplainingFailure(place.device, start);
  } catch (const Error&) {
    CheckNotDeleted();  // by another thread, just now
    throw;
  }
  Buffer result(MakeSpec(place.device, shape()), api().NotNull(copy, "buffer"));
  result.has_padding_ = has_padding_;
  if (lender) Event::KeepOrWait(std::make_shared<const Event>(result.ReadyEvent()), lender);
  return result;
}

void Buffer::Delete() {
  if (IsDeleted()) return;
  try {
    if (api().Has(XLAPLUG_SLOT(PJRT_Buffer_Memory))) last_memory_ = InMemory().handle;
  } catch (const Error&) {
    // No reason to keep the memory.
  }
  if (delete_was_called_.exchange(true)) return;
  api().Call(XLAPLUG_SLOT(PJRT_Buffer_Delete), WithHandle());
}

bool Buffer::IsDeleted() const {
  if (delete_was_called()) return true;
  auto answer = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_IsDeleted), WithHandle());
  return answer && answer->is_deleted;
}

void Buffer::CheckNotDeleted() const {
  if (IsDeleted()) throw DeletedBufferError("This buffer", *this);
}

bool Buffer::Pin::IsOffered(const Api& api) {
  return api.Has(XLAPLUG_SLOT(PJRT_Buffer_IncreaseExternalReferenceCount)) &&
         api.Has(XLAPLUG_SLOT(PJRT_Buffer_OpaqueDeviceMemoryDataPointer));
}

Buffer::Pin::Pin(const Buffer& buffer) : buffer_(buffer), lender_(buffer.Lender()) {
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
