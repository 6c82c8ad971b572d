// The objects behind PJRT's handles.
#pragma once

#include <deque>
#include <mutex>

#include "xlaplug/sdk/backend.h"
#include "xlaplug/sdk/copies.h"

struct PJRT_Event : xlaplug::sdk::Handle {
  explicit PJRT_Event(xlaplug::sdk::Event work = {}) : event(std::move(work)) {}
  xlaplug::sdk::Event event;
};

struct PJRT_DeviceDescription {
  int id;
  std::string kind;
  std::string name;
};

namespace xlaplug::sdk {

struct MemoryFields {
  PJRT_Device* device;
  std::string name;
};

inline const MemoryFields& FieldsOf(const PJRT_Memory* memory) {
  return *reinterpret_cast<const MemoryFields*>(memory);
}

}  // namespace xlaplug::sdk

// Each device has one memory space.
struct PJRT_Device {
  PJRT_Client* client;
  PJRT_DeviceDescription description;
  xlaplug::sdk::MemoryFields memory = {};
  PJRT_Memory* memories[1] = {};
};

struct PJRT_Client : xlaplug::sdk::Handle {
  explicit PJRT_Client(std::unique_ptr<xlaplug::sdk::Backend> made)
      : backend(std::move(made)),
        name(backend->PlatformName()),
        version(backend->PlatformVersion()) {
    for (int id = 0; id < backend->DeviceCount(); ++id) {
      const std::string title = name + ":" + std::to_string(id);
      storage.push_back({this, {id, backend->DeviceKind(), title}});
      PJRT_Device& device = storage.back();
      device.memory.device = &device;
      device.memory.name = title + " memory";
      devices.push_back(&device);
      memories.push_back(device.memories[0] = reinterpret_cast<PJRT_Memory*>(&device.memory));
    }
  }

  xlaplug::sdk::Event After(const xlaplug::sdk::Event& ready, std::function<void()> copy) const {
    return copies.After(ready, std::move(copy));
  }

  PJRT_Device* Find(int64_t id) const {
    if (id >= 0 && id < static_cast<int64_t>(devices.size())) return devices[id];
    throw xlaplug::sdk::InvalidArgument("There is no device " + std::to_string(id) + ".");
  }

  std::unique_ptr<xlaplug::sdk::Backend> backend;
  std::string name;
  std::string version;
  std::deque<PJRT_Device> storage;
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Memory*> memories;
  // This is the last member, so that it is destroyed while the backend and the devices still exist.
  xlaplug::sdk::Copies copies;
};

struct PJRT_Buffer : xlaplug::sdk::Handle {
  PJRT_Buffer(PJRT_Device* home, xlaplug::sdk::Array value)
      : device(home), shape(value.shape), order(shape.RowMajorOrder()), array_(std::move(value)) {}

  std::optional<xlaplug::sdk::Array> TryGet() {
    std::lock_guard lock(mutex_);
    return array_;
  }

  xlaplug::sdk::Array Get() {
    if (auto array = TryGet()) return *std::move(array);
    throw xlaplug::sdk::InvalidArgument("The buffer has been deleted.");
  }

  void Delete() {
    std::lock_guard lock(mutex_);
    array_.reset();
  }

  // Adds (+1) or removes (-1) a reference that keeps the memory alive, and returns the memory.
  void* Refer(int change) {
    std::lock_guard lock(mutex_);
    if (change < 0 ? references_.empty() : !array_) {
      throw xlaplug::sdk::InvalidArgument("The buffer is deleted, or has no external reference.");
    }
    if (change < 0) references_.pop_back();
    if (change > 0) references_.push_back(array_->memory);
    return array_ ? array_->memory.get() : nullptr;
  }

  PJRT_Device* const device;
  const xlaplug::sdk::Shape shape;
  const std::vector<int64_t> order;

 private:
  std::mutex mutex_;
  std::optional<xlaplug::sdk::Array> array_;
  std::vector<xlaplug::sdk::Memory> references_;
};

namespace xlaplug::sdk {

struct Compiled {
  std::unique_ptr<Program> program;
  size_t replicas = 1;
  size_t partitions = 1;
  std::vector<PJRT_Device*> devices;
  // The program is for one device that the options did not name, so it can run on any device.
  bool is_portable = false;
  // These describe the results, in the form in which PJRT lists them.
  std::vector<PJRT_Buffer_Type> types;
  std::vector<int64_t> dims;
  std::vector<size_t> ranks;
};

}  // namespace xlaplug::sdk

struct PJRT_Executable : xlaplug::sdk::Handle {
  explicit PJRT_Executable(std::shared_ptr<xlaplug::sdk::Compiled> made)
      : compiled(std::move(made)) {}
  std::shared_ptr<xlaplug::sdk::Compiled> compiled;
};

struct PJRT_LoadedExecutable : PJRT_Executable {
  using PJRT_Executable::PJRT_Executable;
  std::atomic<bool> deleted = false;
};
