// What PJRT's handles point at.
#pragma once

#include <deque>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "xlaplug/sdk/backend.h"

struct PJRT_Event : xlaplug::sdk::Handle {
  explicit PJRT_Event(xlaplug::sdk::Event work = {}) : event(std::move(work)) {}
  xlaplug::sdk::Event event;
};

struct PJRT_DeviceDescription {
  int id;
  std::string kind;
  std::string name;
};

struct PJRT_Memory {
  PJRT_Device* device;
  std::string name;
};

// Each has one memory.
struct PJRT_Device {
  PJRT_Client* client;
  PJRT_DeviceDescription description;
  PJRT_Memory memory = {};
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
      device.memory = {&device, title + " memory"};
      devices.push_back(&device);
      memories.push_back(device.memories[0] = &device.memory);
    }
  }

  // Lets the copies that are running end, and cancels those that still wait.
  ~PJRT_Client() {
    std::unique_lock lock(life->mutex);
    life->ended = true;
  }

  // Runs a copy once `ready` has succeeded. If that is later, then on a thread of its own: the one
  // that finishes an event may hold the lock or the queue that the copy needs.
  xlaplug::sdk::Event After(const xlaplug::sdk::Event& ready, std::function<void()> copy) const {
    using xlaplug::sdk::Event;
    const Event start = ready.IsReady() ? ready : Event::Pending();
    if (!start.IsReady()) {
      ready.OnReady([start](const Event::Outcome& outcome) {
        std::thread([start, outcome] { start.Finish(outcome); }).detach();
      });
    }
    return start.Then([life = life, copy = std::move(copy)] {
      std::shared_lock lock(life->mutex);
      if (life->ended) throw xlaplug::sdk::Error(PJRT_Error_Code_CANCELLED, "The client is gone.");
      copy();
    });
  }

  PJRT_Device* Find(int64_t id) const {
    if (id >= 0 && id < static_cast<int64_t>(devices.size())) return devices[id];
    throw xlaplug::sdk::InvalidArgument("There is no device " + std::to_string(id) + ".");
  }

  struct Life {
    std::shared_mutex mutex;
    bool ended = false;
  };
  const std::shared_ptr<Life> life = std::make_shared<Life>();
  std::unique_ptr<xlaplug::sdk::Backend> backend;
  std::string name;
  std::string version;
  std::deque<PJRT_Device> storage;
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Memory*> memories;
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

  // Returns the memory, which stays while any reference does.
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
  // Of the results, as PJRT lists them.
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
