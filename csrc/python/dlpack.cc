// Imports and exports DLPack capsules. The rest of the protocol is written in Python.

#include "pjrt/upload.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/buffer.h"
#include "python/deferred.h"
#include "python/dlpack_abi.h"
#include "python/gil.h"
#include "python/reading.h"

namespace xlaplug::python {
namespace {

dlpack::Device DlpackDeviceOf(const Buffer& buffer) {
  if (buffer.IsOnCpu()) return {dlpack::kCpu, 0};
  if (const int type = buffer.device().client->traits().dlpack_device_type) {
    return {type, buffer.device().LocalHardwareId()};
  }
  throw SharingError("DLPack has no device type for this plugin's devices.",
                     "Copy the buffer with np.asarray(buffer).");
}

std::vector<int64_t> DenseStrides(const int64_t* dims, int rank) {
  std::vector<int64_t> strides(rank, 1);
  for (int axis = rank - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

template <typename Managed>
void CallDeleter(void* managed) {
  if (auto* deleter = static_cast<Managed*>(managed)->deleter) {
    deleter(static_cast<Managed*>(managed));
  }
}

template <typename Managed>
py::object Export(py::handle object, [[maybe_unused]] bool is_copy) {
  struct Exported {
    Managed managed;
    std::vector<int64_t> strides;
    std::shared_ptr<void> holder;
  };
  const Buffer& buffer = ToBuffer(object);
  const Shape& shape = buffer.shape();
  const dlpack::Device device = DlpackDeviceOf(buffer);
  auto [data, holder] = PinWhenReady(object);
  const int rank = shape.dims.size();
  auto* made = new Exported{{}, DenseStrides(shape.dims.data(), rank), KeepAlive(holder)};
  const dlpack::Type type = {static_cast<uint8_t>(shape.type->dlpack_code),
                             static_cast<uint8_t>(shape.type->bits), 1};
  made->managed.tensor = {data, device, rank, type, shape.dims.data(), made->strides.data(), 0};
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    made->managed.flags = is_copy ? Managed::kIsCopy : Managed::kReadOnly;
  }
  made->managed.context = made;
  made->managed.deleter = [](Managed* self) {
    delete static_cast<Exported*>(self->context);
    if (Py_IsInitialized() && PyGILState_Check()) ReleaseDropped();
  };
  // A consumer renames the capsule, and from then on owns the tensor.
  return py::capsule(&made->managed, Managed::kName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;
    py::error_scope pending;
    CallDeleter<Managed>(PyCapsule_GetPointer(capsule, Managed::kName));
  });
}

struct Imported {
  const dlpack::Tensor& tensor;
  py::object owner;

  const void* data() const { return static_cast<const char*>(tensor.data) + tensor.byte_offset; }

  const ElementType& type() const {
    const ElementType* known = element_types::FromDlpack(tensor.type.code, tensor.type.bits);
    if (known != nullptr && tensor.type.lanes == 1) return *known;
    throw SharingError("PJRT has no element type for DLPack's code " +
                           std::to_string(tensor.type.code) + " of " +
                           std::to_string(tensor.type.bits) + " bits.",
                       "Convert the array first.");
  }

  std::vector<int64_t> Strides() const {
    if (tensor.strides == nullptr) return DenseStrides(tensor.dims, tensor.rank);
    return {tensor.strides, tensor.strides + tensor.rank};
  }
};

template <typename Managed>
Imported Take(py::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  if (!managed->IsReadable()) {
    throw SharingError("The array uses a DLPack version above 1.", "Pass it through NumPy.");
  }
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return {managed->tensor, py::capsule(managed, CallDeleter<Managed>)};
}

Imported TakeEither(py::handle capsule) {
  using dlpack::Legacy, dlpack::Versioned;
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return Take<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Legacy::kName)) return Take<Legacy>(capsule);
  throw InvalidArgument("__dlpack__ did not return an unused capsule.",
                        "Report this to its library.");
}

py::array ImportFromHost(py::handle capsule) {
  const Imported from = TakeEither(capsule);
  const ElementType& type = from.type();
  std::vector<int64_t> strides = from.Strides();
  for (int64_t& stride : strides) stride *= type.bits / 8;
  const std::vector<int64_t> dims(from.tensor.dims, from.tensor.dims + from.tensor.rank);
  return {ToDtype(type), dims, strides, from.data(), from.owner};
}

// Returns the view and its address.
py::tuple ImportFromDevice(py::handle capsule, const Device& device, intptr_t stream) {
  const Imported from = TakeEither(capsule);
  const dlpack::Tensor& tensor = from.tensor;
  const std::vector<int64_t> strides = from.Strides();
  const std::vector<int64_t> dense = DenseStrides(tensor.dims, tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.dims[axis] <= 1 || strides[axis] == dense[axis]) continue;
    throw SharingError("The array is not in row-major order.", "Make it contiguous first.");
  }
  const HostArray array = {from.data(),
                           {&from.type(), tensor.dims, static_cast<size_t>(tensor.rank)}};
  std::shared_ptr<void> owner = KeepAlive(from.owner);
  return py::make_tuple(
      WrapBuffer(CallWithoutGil([&] { return ViewOnDevice(device, array, stream, owner); })),
      reinterpret_cast<uintptr_t>(array.data));
}

}  // namespace

void BindDlpack(py::module_& module) {
  module.def("dlpack_device", [](py::handle buffer) {
    const dlpack::Device device = DlpackDeviceOf(ToBuffer(buffer));
    return std::pair(device.type, device.id);
  });
  module.def("export_dlpack", [](py::handle buffer, bool versioned, bool is_copy) {
    return versioned ? Export<dlpack::Versioned>(buffer, is_copy)
                     : Export<dlpack::Legacy>(buffer, is_copy);
  });
  module.def("import_host_dlpack", ImportFromHost);
  module.def("import_device_dlpack", ImportFromDevice);
  module.def("external_stream", &Device::ExternalStream);
}

}  // namespace xlaplug::python
