#include "python/reading.h"

#include "python/arrays.h"
#include "python/buffer.h"
#include "python/calls.h"
#include "python/waiting.h"

namespace xlaplug::python {
namespace {

// Returns false if the plugin must make the copy, which is slower because XLA wakes another thread.
bool CopyDirectly(const Buffer& buffer, void* destination, size_t size) {
  if (!buffer.IsHostArray()) return false;
  std::optional<Buffer::Pin> pin;
  try {
    pin.emplace(buffer);
  } catch (const Error&) {
    return false;
  }
  std::optional<WithoutGil> released;
  if (size >= kMinBytesToReleaseGil) released.emplace();
  std::memcpy(destination, pin->data(), size);
  return true;
}

}  // namespace

py::array CopyToArray(const Buffer& buffer) {
  Wait(buffer);
  py::array array = NewArray(buffer.shape().view());
  void* data = array.mutable_data();
  const size_t size = buffer.shape().HostBytes();
  if (size != 0 && !CopyDirectly(buffer, data, size)) {
    WithoutGil released;
    buffer.CopyToHost(data, size);
  }
  return array;
}

Pinned PinWhenReady(py::handle object) {
  const Buffer& buffer = ToBuffer(object);
  Wait(buffer);
  if (!Buffer::Pin::IsSupported(buffer.api()) || !buffer.IsDense()) {
    throw SharingError("This buffer (" + buffer.shape().view().ToString() +
                           ") cannot be read without a copy: it is packed, padded or tiled, or the "
                           "plugin does not expose its memory.",
                       "Copy it with np.asarray(buffer).");
  }
  struct Held {
    py::object owner;
    Buffer::Pin pin;
  };
  auto* held = new Held{py::reinterpret_borrow<py::object>(object), Buffer::Pin(buffer)};
  return {held->pin.data(), py::capsule(held, [](void* it) { delete static_cast<Held*>(it); })};
}

py::array ViewAsArray(py::handle object) {
  const Buffer& buffer = ToBuffer(object);
  if (!buffer.IsOnCpu()) {
    throw SharingError("A buffer that is not in host memory cannot be read without a copy.",
                       "Remove copy=False.");
  }
  const auto [data, holder] = PinWhenReady(object);
  py::array view(ToDtype(*buffer.shape().type), buffer.shape().dims, data, holder);
  CallMethod(view, "setflags", false);
  return view;
}

}  // namespace xlaplug::python
