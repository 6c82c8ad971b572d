// The classes that a plugin's author implements. Several threads may call their methods at once.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "xlaplug/sdk/compile_options.h"
#include "xlaplug/sdk/event.h"
#include "xlaplug/sdk/options.h"
#include "xlaplug/sdk/shape.h"
#include "xlaplug/sdk/store.h"

namespace xlaplug::sdk {

// Any pointer that represents device memory. Its deleter frees the memory.
using Memory = std::shared_ptr<void>;

struct Array {
  Shape shape;
  Memory memory;
  // This event is ready when the memory holds the value.
  Event ready = {};
};

// What frameworks ask about a compiled program. Every field is optional.
struct ProgramDetails {
  std::string name = "main";
  // These are one device's shapes. With them, the SDK checks every argument and every result.
  std::optional<std::vector<Shape>> parameters = {};
  // The program may overwrite these arguments, because nothing else uses their memory.
  std::vector<size_t> donated = {};
  // A partitioned program has one for each parameter and each result, in XLA's notation, such as
  // "{devices=[2,1]0,1}" or "{replicated}".
  std::vector<std::string> parameter_shardings = {};
  std::vector<std::string> result_shardings = {};
  // An HloModuleProto of what each device runs. Without one, the SDK writes it from the fields
  // above, as a single custom call.
  std::string optimized_hlo = {};
  int64_t code_bytes = 0;
  int64_t temporary_bytes = 0;
  // Estimates for one device, such as "flops".
  std::map<std::string, float> costs = {};
};

// One call of a program, on all of its devices in this process.
struct ProgramCall {
  std::vector<int> devices;
  // There is one list for each of `devices`.
  std::vector<std::vector<Array>> arguments;
  // A framework may give the same number to the matching call in each process.
  int launch_id = 0;
  // The program may set this to a pending event, for work that no result waits for.
  Event finished = {};
};

class Program {
 public:
  virtual ~Program() = default;

  virtual size_t ResultCount() const = 0;
  // Frameworks need the shapes before a call. An empty list means that they are unknown.
  virtual std::vector<Shape> ResultShapes() const { return {}; }
  // This is called once, after the compile.
  virtual ProgramDetails DescribeProgram() const { return {}; }

  // This is called for each of the program's devices in turn, so it must not wait for the others.
  // The arguments are ready. Check them, and do not change them. A result may still be pending; in
  // that case, hold the memory that its work uses until the work ends.
  virtual std::vector<Array> Execute(int /*device*/, const std::vector<Array>& /*arguments*/) {
    throw Unimplemented("The program implements neither Execute nor ExecuteOnAll.");
  }

  // Implement this in place of Execute to start all devices at once. It returns a list for each.
  virtual std::vector<std::vector<Array>> ExecuteOnAll(ProgramCall& call) {
    std::vector<std::vector<Array>> results;
    for (size_t i = 0; i < call.devices.size(); ++i) {
      results.push_back(Execute(call.devices[i], call.arguments[i]));
    }
    return results;
  }

  // Waits for an argument before a call. Implement it if that wait must be interruptible.
  virtual void AwaitArgument(const Event& ready) { ready.Await(); }

  // Returns the bytes for Backend::DeserializeProgram.
  virtual std::string SerializeProgram() const {
    throw Unimplemented("This plugin cannot serialize executables.");
  }
};

// A device of any process of the job. Compile options and frameworks name it by its id.
struct JobDevice {
  int id;
  int process_index;
};

using NamedValueMap = std::map<std::string, Options::Value>;

// Each client has one backend, created as `Subclass(Options&, const Store&)`. A `device` is an
// index among this process's devices, which count from 0.
class Backend {
 public:
  virtual ~Backend() = default;

  // A subclass may hide this function, since these are known before there is a client. The manual
  // lists the attributes that frameworks read.
  static NamedValueMap PluginAttributes() { return {}; }

  virtual std::string PlatformName() const = 0;
  virtual std::string PlatformVersion() const { return "unversioned"; }
  virtual int DeviceCount() const = 0;
  virtual std::string DeviceKind() const { return PlatformName(); }

  // For a job of several processes: all of its devices, with this process's own in their order. An
  // empty list means that there are only this process's devices, whose ids are their indices.
  virtual std::vector<JobDevice> JobDevices() const { return {}; }
  virtual int JobProcessIndex() const { return 0; }

  // `size` may be 0.
  virtual Memory Allocate(int /*device*/, size_t /*size*/) {
    throw Unimplemented("The backend implements neither Allocate nor AllocateArray.");
  }
  // Implement this in place of Allocate if the device needs the element type and the dimensions.
  virtual Memory AllocateArray(int device, const Shape& shape) {
    return Allocate(device, shape.ByteSize());
  }
  // These two return when the copy is done.
  virtual void CopyToDevice(int device, const Memory& to, const void* from, size_t size) = 0;
  virtual void CopyToHost(int device, void* to, const Memory& from, size_t size) = 0;
  // If every Memory points at its elements on the host, frameworks can read them without a copy.
  virtual bool KeepsArraysOnHost() const { return false; }

  // The keys are the fields of PJRT_Device_MemoryStats_Args. "bytes_in_use" is required.
  virtual std::map<std::string, int64_t> DeviceMemoryStats(int /*device*/) {
    throw Unimplemented("This plugin has no memory statistics.");
  }

  // `format` is "mlir", for StableHLO as text or bytecode, or "hlo", for an HloModuleProto.
  virtual std::unique_ptr<Program> Compile(std::string_view format, std::string_view code,
                                           const CompileOptions& options) = 0;

  // The bytes may come from an earlier build of the plugin, so check them. The options have the
  // same counts as in the compile, but may name other devices.
  virtual std::unique_ptr<Program> DeserializeProgram(std::string_view /*bytes*/,
                                                      const CompileOptions& /*options*/) {
    throw Unimplemented("This plugin cannot deserialize executables.");
  }
};

}  // namespace xlaplug::sdk
