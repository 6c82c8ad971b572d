#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "pjrt/device.h"
#include "pjrt/event.h"
#include "pjrt/shape.h"

namespace xlaplug {

// An array on a device. Delete frees the memory but keeps the handle, so a thread that is still
// using the buffer gets an error and not a dangling pointer.
class Buffer {
 public:
  // Takes ownership of `handle`.
  Buffer(Device device, PJRT_Buffer* handle, std::shared_ptr<const Shape> shape) noexcept;
  Buffer(Buffer&& other) noexcept;
  ~Buffer();

  // Copies `array`, which the caller may change as soon as this returns.
  static Buffer FromHost(const Device& device, const HostArray& array);

  const Device& device() const { return device_; }
  PJRT_Buffer* handle() const { return handle_; }
  const Shape& shape() const { return *shape_; }

  // For a buffer that was made without its shape.
  void AskForShape();

  Event ReadyEvent() const;
  // Waits for the value and writes it in HostArray's layout.
  void CopyToHost(void* destination, size_t size) const;

  void Delete();
  bool delete_was_called() const { return delete_was_called_.load(std::memory_order_relaxed); }
  // Also true once a program has consumed the buffer by donation.
  bool IsDeleted() const;

 private:
  const Api& api() const { return device_.client->api(); }
  void CheckNotDeleted() const;

  Device device_;
  PJRT_Buffer* handle_;
  std::shared_ptr<const Shape> shape_;
  std::atomic<bool> delete_was_called_ = false;
};

// `subject` is "This buffer" or "Argument 2".
Error DeletedBufferError(const std::string& subject, const Buffer& buffer);

}  // namespace xlaplug
