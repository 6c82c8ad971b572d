#include "layer/capture/readback.h"

#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>

#include "layer/json.h"
#include "pjrt/shape.h"

namespace xlaplug::layer {
namespace {

// Reading in the device's own order also suits a plugin that ignores the layout it is asked for.
std::vector<int64_t> DeviceOrder(const Plugin& plugin, PJRT_Buffer* buffer, size_t rank) {
  std::vector<int64_t> row_major(rank);
  std::iota(row_major.rbegin(), row_major.rend(), 0);
  if (rank < 2) return row_major;
  const auto found = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_GetMemoryLayout),
                                    [&](auto& args) { args.buffer = buffer; });
  if (!found || ReadEnum(found->layout.type) != PJRT_Buffer_MemoryLayout_Type_Tiled) {
    return row_major;
  }
  const int64_t* first = found->layout.tiled.minor_to_major;
  const int64_t* last = first + found->layout.tiled.minor_to_major_size;
  const bool is_valid = std::is_permutation(first, last, row_major.begin(), row_major.end());
  return is_valid ? std::vector<int64_t>(first, last) : row_major;
}

bool HasDynamicSize(const Plugin& plugin, PJRT_Buffer* buffer, const std::vector<int64_t>& dims) {
  const auto with_buffer = [&](auto& args) { args.buffer = buffer; };
  const auto axes = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_DynamicDimensionIndices), with_buffer);
  if (axes && axes->num_dynamic_dims != 0) return true;
  const auto exact = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_UnpaddedDimensions), with_buffer);
  return exact && !std::equal(dims.begin(), dims.end(), exact->unpadded_dims,
                              exact->unpadded_dims + exact->num_dims);
}

// The thread that comes second, of the reader's and the plugin's, finishes the transfer.
struct Transfer {
  Transfer(const Plugin& real, const BufferType& read, ReadCallback callback)
      : plugin(real), type(read), done(std::move(callback)) {
    layout.fields.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    layout.fields.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
    layout.fields.tiled.minor_to_major = type.minor_to_major.data();
    layout.fields.tiled.minor_to_major_size = type.minor_to_major.size();
  }

  void Arrive(bool succeeded) {
    std::unique_lock lock(mutex);
    outcome = succeeded;
    arrived.notify_one();
    if (!was_left) return;
    lock.unlock();
    Finish();
  }

  void WaitUntil(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex);
    was_left = !arrived.wait_until(lock, deadline, [&] { return outcome.has_value(); });
    if (was_left) return;
    lock.unlock();
    Finish();
  }

  void Finish() {
    if (event != nullptr) plugin.Destroy(XLAPLUG_INDEX(PJRT_Event_Destroy), event);
    std::exchange(done, nullptr)({data.get(), type.bytes}, *outcome ? nullptr : "unreadable");
  }

  const Plugin& plugin;
  const BufferType type;
  ReadCallback done;
  Padded<PJRT_Buffer_MemoryLayout> layout;
  const std::unique_ptr<char[]> data{new (std::nothrow) char[type.bytes]()};
  PJRT_Event* event = nullptr;
  std::mutex mutex;
  std::condition_variable arrived;
  std::optional<bool> outcome;
  bool was_left = false;
};

void ArriveWhenReady(const std::shared_ptr<Transfer>& transfer) {
  const Plugin& plugin = transfer->plugin;
  auto* holder = new std::shared_ptr<Transfer>(transfer);
  const auto waiting = plugin.TryCall(XLAPLUG_SLOT(PJRT_Event_OnReady), [&](auto& args) {
    args.event = transfer->event;
    args.user_arg = holder;
    args.callback = [](PJRT_Error* error, void* user_arg) {
      const std::unique_ptr<std::shared_ptr<Transfer>> held(
          static_cast<std::shared_ptr<Transfer>*>(user_arg));
      if (error != nullptr) (*held)->plugin.Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
      (*held)->Arrive(error == nullptr);
    };
  });
  if (waiting) return;
  delete holder;
  const auto awaited = plugin.TryCall(XLAPLUG_SLOT(PJRT_Event_Await),
                                      [&](auto& args) { args.event = transfer->event; });
  transfer->Arrive(awaited.has_value());
}

}  // namespace

std::string BufferType::Describe() const {
  return "\"dtype\": " + Quoted(dtype) + ", \"shape\": " + ListOf(dims) +
         ", \"minor_to_major\": " + ListOf(minor_to_major);
}

BufferType TypeOf(const Plugin& plugin, PJRT_Buffer* buffer) {
  const auto refused = [](const char* problem) { return BufferType{nullptr, {}, {}, 0, problem}; };
  if (buffer == nullptr) return refused("deleted");
  const auto with_buffer = [&](auto& args) { args.buffer = buffer; };
  const auto state = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_IsDeleted), with_buffer);
  if (state && state->is_deleted) return refused("deleted");
  const auto element = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_ElementType), with_buffer);
  if (!element) return refused("unreadable");
  if (ReadEnum(element->type) == PJRT_Buffer_Type_TOKEN) return {"bool", {0}, {0}};
  const ElementType* known = element_types::FromCode(ReadEnum(element->type));
  if (known == nullptr) return refused("type");
  const auto shape = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_Dimensions), with_buffer);
  if (!shape) return refused("unreadable");

  BufferType type = {known->name,
                     {shape->dims, shape->dims + shape->num_dims},
                     DeviceOrder(plugin, buffer, shape->num_dims),
                     known->HostBytes()};
  for (const int64_t size : type.dims) {
    if (size < 0 || __builtin_mul_overflow(type.bytes, size, &type.bytes))
      return refused("dynamic");
  }
  return HasDynamicSize(plugin, buffer, type.dims) ? refused("dynamic") : type;
}

void ReadBack(const Plugin& plugin, PJRT_Buffer* buffer, const BufferType& type,
              std::chrono::steady_clock::time_point deadline, ReadCallback done) {
  if (type.bytes == 0) return done({}, nullptr);
  const auto transfer = std::make_shared<Transfer>(plugin, type, std::move(done));
  if (transfer->data == nullptr) return transfer->done({}, "memory");
  const auto started = plugin.TryCall(XLAPLUG_SLOT(PJRT_Buffer_ToHostBuffer), [&](auto& args) {
    args.src = buffer;
    args.host_layout = &transfer->layout.fields;
    args.dst = transfer->data.get();
    args.dst_size = type.bytes;
  });
  if (started && started->event != nullptr) {
    transfer->event = started->event;
    ArriveWhenReady(transfer);
  } else {
    transfer->Arrive(started.has_value());
  }
  transfer->WaitUntil(deadline);
}

}  // namespace xlaplug::layer
