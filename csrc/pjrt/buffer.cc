#include "pjrt/buffer.h"

#include <numeric>
#include <utility>

namespace xlaplug {

Buffer::Buffer(Device device, PJRT_Buffer* handle, std::shared_ptr<const Shape> shape) noexcept
    : device_(std::move(device)), handle_(handle), shape_(std::move(shape)) {}

Buffer::Buffer(Buffer&& other) noexcept
    : device_(std::move(other.device_)),
      handle_(std::exchange(other.handle_, nullptr)),
      shape_(std::move(other.shape_)),
      delete_was_called_(other.delete_was_called()) {}

Buffer::~Buffer() {
  if (handle_ == nullptr) return;
  api().Release(XLAPLUG_SLOT(PJRT_Buffer_Destroy), [&](auto& args) { args.buffer = handle_; });
}

Buffer Buffer::FromHost(const Device& device, const HostArray& array) {
  const Api& api = device.client->api();
  const ShapeView& view = array.shape;
  if (api.minor_version() < view.type->since_minor) {
    throw Error(PJRT_Error_Code_UNIMPLEMENTED,
                std::string(view.type->name) + " needs PJRT API 0." +
                    std::to_string(view.type->since_minor) + " and this plugin implements " +
                    api.version() + ". Convert the array to a wider type, or use a newer plugin.");
  }
  auto shape = std::make_shared<const Shape>(Shape{view.type, {view.dims, view.dims + view.rank}});
  auto answer = api.Call(XLAPLUG_SLOT(PJRT_Client_BufferFromHostBuffer), [&](auto& args) {
    args.client = device.client->handle();
    args.data = array.data;
    WriteEnum(args.type, view.type->code);
    args.dims = view.dims;
    args.num_dims = view.rank;
    args.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
    args.device = device.handle;
  });
  Event unneeded_with_these_semantics(api, answer.done_with_host_buffer);
  return {device, api.NotNull(answer.buffer, "buffer"), std::move(shape)};
}

void Buffer::AskForShape() {
  auto about_this = [&](auto& args) { args.buffer = handle_; };
  const int code = ReadEnum(api().Call(XLAPLUG_SLOT(PJRT_Buffer_ElementType), about_this).type);
  const ElementType* type = ElementTypeWithCode(code);
  if (type == nullptr) {
    throw Error(PJRT_Error_Code_UNIMPLEMENTED,
                "The program returns PJRT element type " + std::to_string(code) +
                    ", which NumPy does not have. Make it return arrays of numbers only.");
  }
  // The two differ only for a dynamic dimension, where the plain one is the bound.
  std::vector<int64_t> dims;
  if (auto exact = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_UnpaddedDimensions), about_this)) {
    dims.assign(exact->unpadded_dims, exact->unpadded_dims + exact->num_dims);
  } else {
    auto plain = api().Call(XLAPLUG_SLOT(PJRT_Buffer_Dimensions), about_this);
    dims.assign(plain.dims, plain.dims + plain.num_dims);
  }
  shape_ = std::make_shared<const Shape>(Shape{type, std::move(dims)});
}

Event Buffer::ReadyEvent() const {
  CheckNotDeleted();
  auto answer =
      api().Call(XLAPLUG_SLOT(PJRT_Buffer_ReadyEvent), [&](auto& args) { args.buffer = handle_; });
  return {api(), answer.event};
}

void Buffer::CopyToHost(void* destination, size_t size) const {
  if (size == 0) return ReadyEvent().Await();
  CheckNotDeleted();

  // Left unsaid, the host layout would be the device's, which need not be row-major.
  std::vector<int64_t> minor_to_major(shape_->dims.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  Padded<PJRT_Buffer_MemoryLayout> layout;
  layout.fields.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  layout.fields.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
  layout.fields.tiled.minor_to_major = minor_to_major.data();
  layout.fields.tiled.minor_to_major_size = minor_to_major.size();

  auto answer = api().Call(XLAPLUG_SLOT(PJRT_Buffer_ToHostBuffer), [&](auto& args) {
    args.src = handle_;
    args.host_layout = &layout.fields;
    args.dst = destination;
    args.dst_size = size;
  });
  Event(api(), answer.event).Await();
}

void Buffer::Delete() {
  if (IsDeleted() || delete_was_called_.exchange(true)) return;
  api().Call(XLAPLUG_SLOT(PJRT_Buffer_Delete), [&](auto& args) { args.buffer = handle_; });
}

bool Buffer::IsDeleted() const {
  if (delete_was_called()) return true;
  auto answer = api().CallOptional(XLAPLUG_SLOT(PJRT_Buffer_IsDeleted),
                                   [&](auto& args) { args.buffer = handle_; });
  return answer && answer->is_deleted;
}

void Buffer::CheckNotDeleted() const {
  if (IsDeleted()) throw DeletedBufferError("This buffer", *this);
}

Error DeletedBufferError(const std::string& subject, const Buffer& buffer) {
  return FailedPrecondition(
      subject + " (" + buffer.shape().view().ToString() + ") was " +
      (buffer.delete_was_called()
           ? "deleted. Put the array on the device again."
           : "deleted when it was donated to a program. Use that program's result instead."));
}

}  // namespace xlaplug
