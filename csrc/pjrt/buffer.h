#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "pjrt/device.h"
#include "pjrt/event.h"
#include "pjrt/shape.h"

namespace xlaplug {

// Where an array is, and its shape, whose type is null while unknown. Buffers share one, so that
// making each costs a single reference count.
struct BufferSpec {
  Device device;
  Shape shape;
};
using SharedSpec = std::shared_ptr<const BufferSpec>;

inline SharedSpec MakeSpec(const Device& device, Shape shape) {
  return std::make_shared<const BufferSpec>(BufferSpec{device, std::move(shape)});
}

// An array on a device. Delete frees the memory but keeps the handle, so a thread that is still
// using the buffer gets an error and not a dangling pointer.
class Buffer {
 public:
  // Takes ownership of `handle`. Only a view of another library's memory has a `lender`.
  Buffer(SharedSpec spec, PJRT_Buffer* handle, std::weak_ptr<void> lender = {}) noexcept
      : spec_(std::move(spec)), handle_(handle), lender_(std::move(lender)) {}
  Buffer(Buffer&& other) noexcept
      : spec_(std::move(other.spec_)),
        handle_(std::exchange(other.handle_, nullptr)),
        lender_(std::move(other.lender_)),
        last_memory_(other.last_memory_.load(std::memory_order_relaxed)),
        has_padding_(other.has_padding_),
        delete_was_called_(other.delete_was_called()) {}
  ~Buffer() {
    if (handle_ != nullptr) Destroy();
  }

  const Api& api() const { return device().client->api(); }
  const Device& device() const { return spec_->device; }
  PJRT_Buffer* handle() const { return handle_; }
  const Shape& shape() const { return spec_->shape; }

  // What keeps a view's memory alive, or null. XLA's GPU client lets go of it when the buffer is
  // deleted, though queued work may still read the memory, so each use has to hold it too.
  std::shared_ptr<void> Lender() const { return lender_.lock(); }
  // Whether the memory is another library's, or is lent to one. Then it must not be donated.
  bool IsShared() const { return !lender_.expired() || pins_.load(std::memory_order_relaxed) != 0; }

  // For a buffer that was made without its shape. It waits if a dimension is dynamic.
  void AskForShape();

  Memory InMemory() const;
  bool IsOnCpu() const;
  // Whether a Pin's memory holds the elements as a HostArray would.
  bool IsDense() const;

  // For a buffer that was donated, it fails at once.
  Event ReadyEvent() const;
  // Waits for the value and writes it in HostArray's layout.
  void CopyToHost(void* destination, size_t size) const;
  // To a place of the same client, without waiting.
  Buffer CopyTo(const Place& place) const;

  void Delete();
  bool delete_was_called() const { return delete_was_called_.load(std::memory_order_relaxed); }
  // Also true once a program has consumed the buffer by donation.
  bool IsDeleted() const;
  void CheckNotDeleted() const;

  // Keeps the memory alive and in place, even through Delete. The buffer must outlive it.
  // Only one thread at a time may make or drop pins of a buffer: XLA counts them without a lock.
  class Pin {
   public:
    explicit Pin(const Buffer& buffer);
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin() { Unpin(); }

    static bool IsOffered(const Api& api);
    void* data() const { return data_; }

   private:
    void Unpin() const;

    const Buffer& buffer_;
    const std::shared_ptr<void> lender_;
    void* data_;
  };

 private:
  auto WithHandle() const {
    return [this](auto& args) { args.buffer = handle_; };
  }
  void Destroy() const noexcept;

  SharedSpec spec_;
  PJRT_Buffer* handle_;
  std::weak_ptr<void> lender_;
  // Where it was before Delete, after which the plugin may not be asked.
  std::atomic<PJRT_Memory*> last_memory_ = nullptr;
  mutable std::atomic<int> pins_ = 0;
  bool has_padding_ = false;
  std::atomic<bool> delete_was_called_ = false;
};

// `subject` is "This buffer" or "Argument 2".
Error DeletedBufferError(const std::string& subject, const Buffer& buffer);

}  // namespace xlaplug
