#include "bridge/arrays.h"

#include <new>

namespace xlaplug::bridge {
namespace {

// A Python object that lends bytes through the buffer protocol, and keeps them alive.
struct Holder {
  PyObject head;
  sdk::Memory memory;
  size_t size;
  bool is_writable;
};

int LendBytes(PyObject* self, Py_buffer* view, int flags) {
  const Holder& holder = *reinterpret_cast<Holder*>(self);
  return python.PyBuffer_FillInfo(view, self, holder.memory.get(), holder.size, !holder.is_writable,
                                  flags);
}

void FreeHolder(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  std::destroy_at(&reinterpret_cast<Holder*>(self)->memory);
  python.PyObject_Free(self);
  python.Py_DecRef(reinterpret_cast<PyObject*>(type));
}

PyTypeObject* HolderType() {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(LendBytes)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(FreeHolder)},
                                {0, nullptr}};
  static PyType_Spec spec = {"xlaplug.sdk.Memory", sizeof(Holder), 0,
                             Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  // A static initializer would hold its own lock while Python lets another thread run.
  static PyObject* type = nullptr;
  if (type == nullptr) type = Object(python.PyType_FromSpec(&spec)).release();
  return reinterpret_cast<PyTypeObject*>(type);
}

Object NewHolder(sdk::Memory memory, size_t size, bool is_writable) {
  Object object(python.PyType_GenericAlloc(HolderType(), 0));
  auto* holder = reinterpret_cast<Holder*>(object.get());
  new (&holder->memory) sdk::Memory(std::move(memory));
  holder->size = size;
  holder->is_writable = is_writable;
  return object;
}

// The bytes of a NumPy array stay in place for as long as the array lives.
void* BytesOf(const Object& array, size_t size) {
  Py_buffer view;
  if (python.PyObject_GetBuffer(array.get(), &view, PyBUF_SIMPLE) != 0) ThrowPythonError();
  void* data = view.buf;
  const bool fits = static_cast<size_t>(view.len) == size;
  python.PyBuffer_Release(&view);
  if (!fits) throw sdk::Error(PJRT_Error_Code_INTERNAL, "An array has the wrong size in bytes.");
  return data;
}

sdk::Memory NewBytes(size_t size) {
  // Compilers' CPU runtimes can use memory of this alignment without a copy.
  static constexpr std::align_val_t kAlignment{64};
  return {operator new(size, kAlignment), [](void* data) { operator delete(data, kAlignment); }};
}

class HostArrays : public Arrays {
 public:
  sdk::Memory Allocate(int, const sdk::Shape& shape) const override { return Reserve(shape); }

  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) const override {
    std::memcpy(to.get(), from, size);
  }

  void CopyToHost(void* to, const sdk::Memory& from, size_t size) const override {
    std::memcpy(to, from.get(), size);
  }

  Object Argument(const sdk::Array& array, bool is_donated) const override {
    return NewHolder(array.memory, array.shape.ByteSize(), is_donated);
  }

  // A result that is all of an argument comes back as its Holder. Sharing its count of owners
  // keeps a later call from overwriting either through a donation.
  sdk::Memory Result(const Object& value, const sdk::Shape& shape) const override {
    if (Py_TYPE(value.get()) == HolderType()) return reinterpret_cast<Holder*>(value.get())->memory;
    return {value.Shared(), BytesOf(value, shape.ByteSize())};
  }

  sdk::Memory Reserve(const sdk::Shape& shape) const override { return NewBytes(shape.ByteSize()); }

  void Fill(const sdk::Array& reserved, const Object& value) const override {
    const size_t size = reserved.shape.ByteSize();
    if (size != 0) std::memcpy(reserved.memory.get(), BytesOf(value, size), size);
  }
};

class DeviceArrays : public Arrays {
 public:
  explicit DeviceArrays(const Object& client) : client_(client.Shared()) {}

  sdk::Memory Allocate(int device, const sdk::Shape& shape) const override {
    return std::make_shared<Slot>(Slot{shape, nullptr, device});
  }

  // The backend gets a copy, because it may keep the array and the caller's bytes are only lent.
  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) const override {
    sdk::Memory copy = NewBytes(size);
    std::memcpy(copy.get(), from, size);
    const Gil gil;
    Upload(SlotOf(to), std::move(copy));
  }

  void CopyToHost(void* to, const sdk::Memory& from, size_t size) const override {
    const Gil gil;
    const Object array = Method("to_host")(ValueOf(from), SlotOf(from).shape);
    const void* data = BytesOf(array, size);
    const GilReleased released;
    std::memcpy(to, data, size);
  }

  Object Argument(const sdk::Array& array, bool) const override { return ValueOf(array.memory); }

  sdk::Memory Result(const Object& value, const sdk::Shape& shape) const override {
    return std::make_shared<Slot>(Slot{shape, value.Shared()});
  }

  sdk::Memory Reserve(const sdk::Shape& shape) const override { return Allocate(0, shape); }

  void Fill(const sdk::Array& reserved, const Object& value) const override {
    SlotOf(reserved.memory).value = value.Shared();
  }

 private:
  // The GIL guards `value`.
  struct Slot {
    sdk::Shape shape;
    SharedObject value;
    int device = 0;
  };

  static Slot& SlotOf(const sdk::Memory& memory) { return *static_cast<Slot*>(memory.get()); }

  Object Method(const char* name) const { return Object::Borrow(client_.get()).Attribute(name); }

  void Upload(Slot& slot, sdk::Memory bytes) const {
    const Object holder = NewHolder(std::move(bytes), slot.shape.ByteSize(), true);
    slot.value = Method("to_device")(holder, slot.shape, slot.device).Shared();
  }

  // Nothing is ever copied into an empty array, or into an uninitialized one.
  Object ValueOf(const sdk::Memory& memory) const {
    Slot& slot = SlotOf(memory);
    if (!slot.value) {
      sdk::Memory zeros = NewBytes(slot.shape.ByteSize());
      std::memset(zeros.get(), 0, slot.shape.ByteSize());
      Upload(slot, std::move(zeros));
    }
    return Object::Borrow(slot.value.get());
  }

  SharedObject client_;
};

}  // namespace

std::shared_ptr<const Arrays> NewHostArrays() { return std::make_shared<HostArrays>(); }

std::shared_ptr<const Arrays> NewDeviceArrays(const Object& client) {
  return std::make_shared<DeviceArrays>(client);
}

}  // namespace xlaplug::bridge
