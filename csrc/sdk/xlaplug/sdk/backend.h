// The classes that a plugin's author implements. Several threads may call their methods at once.
#pragma once

#include <memory>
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

class Program {
 public:
  virtual ~Program() = default;

  virtual size_t ResultCount() const = 0;
  // Frameworks need the shapes before a call. An empty list means that they are unknown.
  virtual std::vector<Shape> ResultShapes() const { return {}; }

  // This is called for each of the program's devices in turn, so it must not wait for the others.
  // The arguments are ready. Check them, and do not change them. A result may still be pending; in
  // that case, hold the memory that its work uses until the work ends.
  virtual std::vector<Array> Execute(int device, const std::vector<Array>& arguments) = 0;
};

// Each client has one backend, created as `Subclass(Options&, const Store&)`. Devices count from 0.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string PlatformName() const = 0;
  virtual std::string PlatformVersion() const { return "unversioned"; }
  virtual int DeviceCount() const = 0;
  virtual std::string DeviceKind() const { return PlatformName(); }

  // `size` may be 0.
  virtual Memory Allocate(int device, size_t size) = 0;
  // These two return when the copy is done.
  virtual void CopyToDevice(int device, const Memory& to, const void* from, size_t size) = 0;
  virtual void CopyToHost(int device, void* to, const Memory& from, size_t size) = 0;

  // `format` is "mlir", for StableHLO as text or bytecode, or "hlo", for an HloModuleProto.
  virtual std::unique_ptr<Program> Compile(std::string_view format, std::string_view code,
                                           const CompileOptions& options) = 0;
};

}  // namespace xlaplug::sdk
