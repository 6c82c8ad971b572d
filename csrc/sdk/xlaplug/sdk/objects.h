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
  int process_index = 0;
};

namespace xlaplug::sdk {

struct MemoryFields {
  PJRT_Device* device;
  std::string name;
};

inline const MemoryFields& FieldsOf(const PJRT_Memory* memory) {
  return *reinterpret_cast<const MemoryFields*>(memory);
}

namespace detail {

// A plugin may define PJRT_TopologyDescription itself, and replace only some of its slots. So the
// SDK's slots look each handle up, and do not cast it.
class ClientTopology {
 public:
  explicit ClientTopology(PJRT_Client* client) {
    std::lock_guard lock(Live().mutex);
    Live().clients[handle()] = client;
  }
  ClientTopology(const ClientTopology&) = delete;
  ~ClientTopology() {
    std::lock_guard lock(Live().mutex);
    Live().clients.erase(handle());
  }

  PJRT_TopologyDescription* handle() { return reinterpret_cast<PJRT_TopologyDescription*>(this); }

  static PJRT_Client& ClientOf(const PJRT_TopologyDescription* handle) {
    std::lock_guard lock(Live().mutex);
    const auto found = Live().clients.find(handle);
    if (found == Live().clients.end()) throw Unimplemented("That topology is not a client's.");
    return *found->second;
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::map<const PJRT_TopologyDescription*, PJRT_Client*> clients;
  };

  // It is never destroyed, because a client may outlive the static destructors.
  static Registry& Live() {
    static Registry* registry = new Registry;
    return *registry;
  }
};

}  // namespace detail
}  // namespace xlaplug::sdk

// Each device of this process has one memory space.
struct PJRT_Device {
  PJRT_Client* client;
  PJRT_DeviceDescription description;
  xlaplug::sdk::MemoryFields memory = {};
  PJRT_Memory* memories[1] = {};
  // The backend knows the device by this number. It is -1 for a device of another process.
  int index = description.id;

  bool IsLocal() const { return index >= 0; }
};

struct PJRT_Client : xlaplug::sdk::Handle {
  explicit PJRT_Client(std::unique_ptr<xlaplug::sdk::Backend> made)
      : backend(std::move(made)),
        name(backend->PlatformName()),
        version(backend->PlatformVersion()),
        process_index(backend->JobProcessIndex()) {
    const int count = backend->DeviceCount();
    const std::vector<xlaplug::sdk::JobDevice> job = backend->JobDevices();
    for (const xlaplug::sdk::JobDevice& device : job) Add(device);
    for (int id = 0; job.empty() && id < count; ++id) Add({id, process_index});
    if (!job.empty() && static_cast<int>(devices.size()) != count) {
      throw xlaplug::sdk::InvalidArgument(
          "The backend has " + std::to_string(count) + " device(s), but the job's devices have " +
          std::to_string(devices.size()) + " in process " + std::to_string(process_index) + ".");
    }
  }

  xlaplug::sdk::Event After(const xlaplug::sdk::Event& ready, std::function<void()> copy) const {
    return copies.After(ready, std::move(copy));
  }

  PJRT_Device* Find(int64_t id) const {
    if (const auto found = by_id.find(id); found != by_id.end()) return found->second;
    throw xlaplug::sdk::InvalidArgument("There is no device " + std::to_string(id) + ".");
  }

  PJRT_Device* FindLocal(int64_t index) const {
    if (index >= 0 && index < static_cast<int64_t>(devices.size())) return devices[index];
    throw xlaplug::sdk::InvalidArgument("There is no device " + std::to_string(index) + ".");
  }

  std::unique_ptr<xlaplug::sdk::Backend> backend;
  std::string name;
  std::string version;
  int process_index;
  std::deque<PJRT_Device> storage;
  // These two lists are this process's.
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Memory*> memories;
  // These are the whole job's.
  std::vector<PJRT_Device*> all_devices;
  std::vector<PJRT_DeviceDescription*> descriptions;
  std::map<int64_t, PJRT_Device*> by_id;
  xlaplug::sdk::detail::ClientTopology topology{this};
  // This is the last member, so that it is destroyed while the backend and the devices still exist.
  xlaplug::sdk::Copies copies;

 private:
  void Add(const xlaplug::sdk::JobDevice& listed) {
    const std::string title = name + ":" + std::to_string(listed.id);
    storage.push_back({this, {listed.id, backend->DeviceKind(), title, listed.process_index}});
    PJRT_Device& device = storage.back();
    if (listed.id < 0 || !by_id.emplace(listed.id, &device).second) {
      throw xlaplug::sdk::InvalidArgument("The device id " + std::to_string(listed.id) +
                                          " is negative or repeated. Give each device its own.");
    }
    all_devices.push_back(&device);
    descriptions.push_back(&device.description);
    device.index = listed.process_index == process_index ? static_cast<int>(devices.size()) : -1;
    if (!device.IsLocal()) return;
    device.memory = {&device, title + " memory"};
    devices.push_back(&device);
    memories.push_back(device.memories[0] = reinterpret_cast<PJRT_Memory*>(&device.memory));
  }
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

  // Here and in Refer, the memory is freed after the unlock, because its deleter may take a lock.
  void Delete() {
    std::optional<xlaplug::sdk::Array> dropped;
    std::lock_guard lock(mutex_);
    array_.swap(dropped);
  }

  // Adds (+1) or removes (-1) a reference that keeps the memory alive, and returns the memory.
  void* Refer(int change) {
    xlaplug::sdk::Memory dropped;
    std::lock_guard lock(mutex_);
    if (change < 0 ? references_.empty() : !array_) {
      throw xlaplug::sdk::InvalidArgument("The buffer is deleted, or has no external reference.");
    }
    if (change < 0) {
      dropped = std::move(references_.back());
      references_.pop_back();
    }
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
  // These are only this process's.
  std::vector<PJRT_Device*> devices;
  // The program is for one device that the options did not name, so it can run on any device.
  bool is_portable = false;
  // These describe the results, in the form in which PJRT lists them.
  std::vector<PJRT_Buffer_Type> types;
  std::vector<int64_t> dims;
  std::vector<size_t> ranks;
  std::vector<const char*> memory_kinds = {};
  std::vector<size_t> memory_kind_sizes = {};

  // The devices of all processes, replica by replica.
  std::vector<PJRT_Device*> assignment = {};
  std::vector<Shape> results = {};
  ProgramDetails details = {};
  std::vector<PJRT_NamedValue> costs = {};
  std::string platform = {};
  std::string options = {};
  std::string fingerprint = {};
  // The format is empty if there is no optimized program to show.
  std::string_view optimized_format = {};
  std::string optimized_code = {};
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
