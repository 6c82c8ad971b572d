#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "pjrt/device.h"
#include "pjrt/event.h"
#include "pjrt/shape.h"

namespace xlaplug {

// The device and the shape of an array. The shape's type is null while it is unknown. Buffers share
// a spec, so that creating one only increments a reference count.
struct BufferSpec {
  BufferSpec(const Device& where, Shape what) : device(where), shape(std::move(what)) {}

  Device device;
  Shape shape;
  // Buffers from the same upload call, or the same result of a program, have one memory and layout.
  // So the plugin is asked once whether the host can read them. Different results may differ.
  enum class Storage { kUnknown, kHostArray, kMayDiffer };
  mutable std::atomic<Storage> storage = Storage::kUnknown;
};
using SharedSpec = std::shared_ptr<const BufferSpec>;

inline SharedSpec MakeSpec(const Device& device, Shape shape) {
  return std::make_shared<const BufferSpec>(device, std::move(shape));
}

inline SharedSpec MakeSpec(const Device& device, const ShapeView& view) {
  return MakeSpec(device, Shape{view.type, {view.dims, view.dims + view.rank}});
}

// An array on a device. Delete frees the memory but keeps the handle, so that a thread which still
// uses the buffer gets an error and not a dangling pointer.
class Buffer {
 public:
  // Takes ownership of `handle`. Only a view of another library's memory has an `owner`.
  Buffer(SharedSpec spec, PJRT_Buffer* handle, std::weak_ptr<void> owner = {}) noexcept
      : spec_(std::move(spec)), handle_(handle), owner_(std::move(owner)) {}
  Buffer(Buffer&& other) noexcept
      : spec_(std::move(other.spec_)),
        handle_(std::exchange(other.handle_, nullptr)),
        owner_(std::move(other.owner_)),
        last_memory_(other.last_memory_.load(std::memory_order_relaxed)),
        donation_end_(std::move(other.donation_end_)),
        is_dynamic_(other.is_dynamic_),
        was_donated_(other.was_donated_.load(std::memory_order_relaxed)),
        delete_was_called_(other.delete_was_called()) {}
  ~Buffer() {
    if (handle_ != nullptr) Destroy();
  }

  const Api& api() const { return device().client->api(); }
  const Device& device() const { return spec_->device; }
  PJRT_Buffer* handle() const { return handle_; }
  const Shape& shape() const { return spec_->shape; }

  // The object that keeps a view's memory alive, or null. XLA's GPU client releases it when the
  // buffer is deleted, although queued work may still read the memory. So each use holds it too.
  std::shared_ptr<void> ExternalOwner() const { return owner_.lock(); }
  // Whether another library owns or uses the memory. Such a buffer must not be donated.
  bool IsShared() const { return !owner_.expired() || pins_.load(std::memory_order_relaxed) != 0; }

  // Fills in a shape that was unknown. A dynamic dimension gets its bound.
  void QueryShape();
  bool is_dynamic() const { return is_dynamic_; }
  // This waits for the value if a dimension is dynamic.
  std::vector<int64_t> UnpaddedDimensions() const;

  Memory MemorySpace() const;
  bool IsOnCpu() const;
  // Whether the memory that a Pin exposes has HostArray's layout.
  bool IsDense() const;
  // Whether a Pin exposes host memory with that layout.
  bool IsHostArray() const;

  Event ReadyEvent() const;
  // Waits for the value and writes it in HostArray's layout.
  void CopyToHost(void* destination, size_t size) const;
  // Starts a copy within the same client, and does not wait for it.
  Buffer CopyTo(const Destination& target) const;

  void Delete();
  bool delete_was_called() const { return delete_was_called_.load(std::memory_order_relaxed); }
  // Records that a program consumed the buffer. A plugin may block any use of the handle, even its
  // destruction, until that program ends.
  void MarkDonated(std::shared_ptr<const Event> program_end) const;
  // Like IsDeleted, but without asking the plugin.
  bool IsKnownDeleted() const {
    return delete_was_called() || was_donated_.load(std::memory_order_relaxed);
  }
  // This is also true after the buffer was donated to a program.
  bool IsDeleted() const;
  void CheckNotDeleted() const;

  // Keeps the memory alive and at its address, even after Delete. The buffer must outlive the pin.
  // XLA counts a buffer's pins without a lock, so only one thread at a time may add or drop one.
  class Pin {
   public:
    explicit Pin(const Buffer& buffer);
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin() { Unpin(); }

    static bool IsSupported(const Api& api);
    void* data() const { return data_; }

   private:
    void Unpin() const;

    const Buffer& buffer_;
    const std::shared_ptr<void> owner_;
    void* data_;
  };

 private:
  auto WithHandle() const {
    return [this](auto& args) { args.buffer = handle_; };
  }
  void Destroy() const noexcept;

  SharedSpec spec_;
  PJRT_Buffer* handle_;
  std::weak_ptr<void> owner_;
  // The memory space before Delete. The plugin must not be asked for it afterwards.
  std::atomic<PJRT_Memory*> last_memory_ = nullptr;
  mutable std::shared_ptr<const Event> donation_end_;
  mutable std::atomic<int> pins_ = 0;
  bool is_dynamic_ = false;
  mutable std::atomic<bool> was_donated_ = false;
  std::atomic<bool> delete_was_called_ = false;
};

// `subject` is "This buffer" or "Argument 2".
Error DeletedBufferError(const std::string& subject, const Buffer& buffer);

}  // namespace xlaplug
