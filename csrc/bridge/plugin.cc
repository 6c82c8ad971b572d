// A PJRT plugin that forwards to a Python backend. It uses only the public SDK. Each Python plugin
// has its own copy of this library, by whose path the Python half finds the plugin's class.
#include "bridge/program.h"
#include "xlaplug/sdk.h"

namespace xlaplug::bridge {
namespace {

// The kinds are numbered as in Options::Value.
sdk::Options::Value ReadValue(int64_t kind, const Object& value) {
  if (kind == 0) return value.Bytes();
  if (kind == 1) return value.Integer();
  if (kind == 2) return value.Each(&Object::Integer);
  if (kind == 3) return static_cast<float>(value.Float());
  return value.Integer() != 0;
}

// Returns the functions put, get and try_get. The host's callbacks end with the client, but the
// backend may keep these functions for longer.
Object StoreFunctions(const std::weak_ptr<const sdk::Store>& weak) {
  const auto with_store = [weak](auto use) {
    const auto store = weak.lock();
    if (!store) throw sdk::Error(PJRT_Error_Code_FAILED_PRECONDITION, "The client was destroyed.");
    const GilReleased released;
    return use(*store);
  };
  const auto put = [with_store](const Object& in) {
    with_store(
        [key = in[0].Bytes(), value = in[1].Bytes()](auto& store) { store.Put(key, value); });
    return Tuple();
  };
  const auto get = [with_store](const Object& in) {
    return ToPython(with_store(
        [key = in[0].Bytes(), ms = in[1].Integer()](auto& store) { return store.Get(key, ms); }));
  };
  const auto try_get = [with_store](const Object& in) {
    const auto found = with_store([key = in[0].Bytes()](auto& store) { return store.TryGet(key); });
    return found ? Tuple(*found) : Tuple();
  };
  return Tuple(NewFunction(put), NewFunction(get), NewFunction(try_get));
}

Object OptionsToPython(const sdk::CompileOptions& options) {
  return Tuple(options.replicas, options.partitions, options.placed_ids, options.flags,
               options.serialized);
}

class Backend : public sdk::Backend {
 public:
  static sdk::NamedValueMap PluginAttributes() {
    const Gil gil;
    const Object listed = BridgeModule().Attribute("attributes")(std::string_view(LibraryPath()));
    sdk::NamedValueMap values;
    for (size_t i = 0; i < listed.size(); ++i) {
      values[listed[i][0].Bytes()] = ReadValue(listed[i][1].Integer(), listed[i][2]);
    }
    return values;
  }

  Backend(sdk::Options& options, const sdk::Store& store)
      : store_(std::make_shared<sdk::Store>(store)) {
    const Gil gil;
    const Object client = BridgeModule().Attribute("create_client")(
        std::string_view(LibraryPath()), options.All(), store ? StoreFunctions(store_) : Tuple());
    client_ = client.Shared();
    name_ = client.Attribute("platform_name").Bytes();
    version_ = client.Attribute("platform_version").Bytes();
    kind_ = client.Attribute("device_kind").Bytes();
    count_ = client.Attribute("device_count").Integer();
    process_index_ = client.Attribute("process_index").Integer();
    job_ = client.Attribute("job_devices").Each([](const Object& pair) {
      return sdk::JobDevice{static_cast<int>(pair[0].Integer()),
                            static_cast<int>(pair[1].Integer())};
    });
    is_on_host_ = client.Attribute("has_own_arrays").Integer() == 0;
    arrays_ = is_on_host_ ? NewHostArrays() : NewDeviceArrays(client);
  }

  // The backend is closed now, and not from the queue, because the next client may need its device.
  ~Backend() override {
    sdk::Event::OutcomeOf([&] {
      const Gil gil;
      Method("close")();
    });
  }

  std::string PlatformName() const override { return name_; }
  std::string PlatformVersion() const override { return version_; }
  std::string DeviceKind() const override { return kind_; }
  int DeviceCount() const override { return count_; }
  std::vector<sdk::JobDevice> JobDevices() const override { return job_; }
  int JobProcessIndex() const override { return process_index_; }
  bool KeepsArraysOnHost() const override { return is_on_host_; }

  sdk::Memory AllocateArray(int device, const sdk::Shape& shape) override {
    return arrays_->Allocate(device, shape);
  }

  void CopyToDevice(int device, const sdk::Memory& to, const void* from, size_t size) override {
    arrays_->CopyToDevice(device, to, from, size);
  }

  void CopyToHost(int, void* to, const sdk::Memory& from, size_t size) override {
    arrays_->CopyToHost(to, from, size);
  }

  std::map<std::string, int64_t> DeviceMemoryStats(int device) override {
    const Gil gil;
    const Object listed = Method("memory_stats")(device);
    std::map<std::string, int64_t> stats;
    for (size_t i = 0; i < listed.size(); ++i) stats[listed[i][0].Bytes()] = listed[i][1].Integer();
    return stats;
  }

  std::unique_ptr<sdk::Program> Compile(std::string_view format, std::string_view code,
                                        const sdk::CompileOptions& options) override {
    const Gil gil;
    return NewProgram(Method("compile")(format, code, OptionsToPython(options)), arrays_);
  }

  std::unique_ptr<sdk::Program> DeserializeProgram(std::string_view bytes,
                                                   const sdk::CompileOptions& options) override {
    const Gil gil;
    return NewProgram(Method("deserialize")(bytes, OptionsToPython(options)), arrays_);
  }

 private:
  Object Method(const char* name) const { return Object::Borrow(client_.get()).Attribute(name); }

  std::shared_ptr<const sdk::Store> store_;
  SharedObject client_;
  std::shared_ptr<const Arrays> arrays_;
  std::string name_, version_, kind_;
  int count_, process_index_;
  std::vector<sdk::JobDevice> job_;
  bool is_on_host_;
};

// After Ctrl-C, the call itself succeeds and only its results fail. Python then raises the
// KeyboardInterrupt where the call was made, and no other exception hides it.
void ExecuteInterruptibly(PJRT_LoadedExecutable_Execute_Args& args) {
  try {
    sdk::Execute(args);
  } catch (const Interrupted& error) {
    const sdk::Compiled& compiled = *args.executable->compiled;
    const std::vector<PJRT_Device*> devices = sdk::DevicesToRunOn(compiled, args.execute_device);
    const sdk::Event failed = sdk::Event::Failed(error);
    for (size_t row = 0; row < devices.size(); ++row) {
      for (size_t i = 0; i < compiled.results.size(); ++i) {
        const sdk::Shape& shape = compiled.results[i];
        const sdk::Memory memory =
            devices[row]->client->backend->AllocateArray(devices[row]->index, shape);
        args.output_lists[row][i] = new PJRT_Buffer(devices[row], {shape, memory, failed});
      }
      if (args.device_complete_events) args.device_complete_events[row] = new PJRT_Event(failed);
    }
  }
}

// The Memory of a backend's own array is a Python object, which a caller would read as elements.
void* AddressOf(PJRT_Buffer& buffer) {
  if (buffer.device->client->backend->KeepsArraysOnHost()) return buffer.Refer(0);
  throw sdk::Unimplemented("This plugin's arrays have no address. Copy the array to the host.");
}

PJRT_Api MakeTable() {
  PJRT_Api table = sdk::MakeTable<Backend>();
  // Frameworks abort if the attributes fail, so a plugin that cannot start must say so here.
  XLAPLUG_SDK_SLOT(PJRT_Plugin_Initialize, Backend::PluginAttributes());
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Execute, ExecuteInterruptibly(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_OpaqueDeviceMemoryDataPointer,
                   a.device_memory_ptr = AddressOf(*a.buffer));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_UnsafePointer,
                   a.buffer_pointer = reinterpret_cast<uintptr_t>(AddressOf(*a.buffer)));
  // At exit, the destructor would wait for a copy that Python has blocked forever.
  XLAPLUG_SDK_SLOT(PJRT_Client_Destroy, if (!IsClosed()) delete a.client);
  return table;
}

}  // namespace
}  // namespace xlaplug::bridge

extern "C" __attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api table = xlaplug::bridge::MakeTable();
  return &table;
}
