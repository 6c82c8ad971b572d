// What an author supplies. Any of it may be called from several threads at once.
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

// Whatever stands for device memory. Its deleter frees it.
using Memory = std::shared_ptr<void>;

struct Array {
  Shape shape;
  Memory memory;
  // Ends when the memory holds the value.
  Event ready = {};
};

class Program {
 public:
  virtual ~Program() = default;

  virtual size_t ResultCount() const = 0;
  // Frameworks need them before a call. Empty means that they are not known.
  virtual std::vector<Shape> ResultShapes() const { return {}; }

  // Called for each of the program's devices in turn, so it must not wait for the others. The
  // arguments are ready, and must be checked and left unchanged. A result may still be pending;
  // then keep the memory that its work uses until that ends.
  virtual std::vector<Array> Execute(int device, const std::vector<Array>& arguments) = 0;
};

// One is made for each client, as `Subclass(Options&, const Store&)`. Devices count from 0.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string PlatformName() const = 0;
  virtual std::string PlatformVersion() const { return "unversioned"; }
  virtual int DeviceCount() const = 0;
  virtual std::string DeviceKind() const { return PlatformName(); }

  // `size` may be 0.
  virtual Memory Allocate(int device, size_t size) = 0;
  // Each returns when its copy is done.
  virtual void CopyToDevice(int device, const Memory& to, const void* from, size_t size) = 0;
  virtual void CopyToHost(int device, void* to, const Memory& from, size_t size) = 0;

  // `format` is "mlir", for StableHLO as text or bytecode, or "hlo", for an HloModuleProto.
  virtual std::unique_ptr<Program> Compile(std::string_view format, std::string_view code,
                                           const CompileOptions& options) = 0;
};

}  // namespace xlaplug::sdk
