// The rival of a Python backend: a C++ backend whose every program returns its argument.
#include "xlaplug/sdk.h"

namespace {

namespace sdk = xlaplug::sdk;

struct Identity : sdk::Program {
  size_t ResultCount() const override { return 1; }
  std::vector<sdk::Shape> ResultShapes() const override { return {{PJRT_Buffer_Type_F32, {8}}}; }
  std::vector<sdk::Array> Execute(int, const std::vector<sdk::Array>& arguments) override {
    return arguments;
  }
};

struct Backend : sdk::Backend {
  Backend(sdk::Options&, const sdk::Store&) {}

  std::string PlatformName() const override { return "native"; }
  int DeviceCount() const override { return 1; }
  sdk::Memory Allocate(int, size_t size) override {
    return {operator new(size), [](void* memory) { operator delete(memory); }};
  }
  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) override {
    std::memcpy(to.get(), from, size);
  }
  void CopyToHost(int, void* to, const sdk::Memory& from, size_t size) override {
    std::memcpy(to, from.get(), size);
  }
  std::unique_ptr<sdk::Program> Compile(std::string_view, std::string_view,
                                        const sdk::CompileOptions&) override {
    return std::make_unique<Identity>();
  }
};

}  // namespace

XLAPLUG_PLUGIN(Backend)
