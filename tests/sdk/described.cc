// A C++ backend with the optional abilities. Every program doubles eight floats in place, and each
// partition has an equal part of them.
#include "xlaplug/sdk.h"

namespace {

namespace sdk = xlaplug::sdk;

std::atomic<int64_t> bytes_in_use = 0;

struct Doubling : sdk::Program {
  explicit Doubling(int64_t partitions) : partitions(partitions) {}

  size_t ResultCount() const override { return 1; }
  std::vector<sdk::Shape> ResultShapes() const override {
    return {{PJRT_Buffer_Type_F32, {8 / partitions}}};
  }

  sdk::ProgramDetails DescribeProgram() const override {
    sdk::ProgramDetails details;
    details.parameters = ResultShapes();
    details.donated = {0};
    const std::string count = std::to_string(partitions);
    details.parameter_shardings = {"{devices=[" + count + "]<=[" + count + "]}"};
    details.result_shardings = details.parameter_shardings;
    details.code_bytes = 123;
    return details;
  }

  std::vector<std::vector<sdk::Array>> ExecuteOnAll(sdk::ProgramCall& call) override {
    for (const std::vector<sdk::Array>& arguments : call.arguments) {
      float* values = static_cast<float*>(arguments[0].memory.get());
      for (int64_t i = 0; i < 8 / partitions; ++i) values[i] *= 2;
    }
    return call.arguments;
  }

  std::string SerializeProgram() const override { return std::to_string(partitions); }

  int64_t partitions;
};

struct Backend : sdk::Backend {
  Backend(sdk::Options&, const sdk::Store&) {}

  static sdk::NamedValueMap PluginAttributes() { return {{"supports_donation", true}}; }
  std::string PlatformName() const override { return "described"; }
  int DeviceCount() const override { return 4; }

  sdk::Memory AllocateArray(int, const sdk::Shape& shape) override {
    const size_t size = shape.ByteSize();
    bytes_in_use += size;
    return {operator new(size), [size](void* memory) {
              operator delete(memory);
              bytes_in_use -= size;
            }};
  }
  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) override {
    std::memcpy(to.get(), from, size);
  }
  void CopyToHost(int, void* to, const sdk::Memory& from, size_t size) override {
    std::memcpy(to, from.get(), size);
  }
  std::map<std::string, int64_t> DeviceMemoryStats(int) override {
    return {{"bytes_in_use", bytes_in_use}};
  }

  std::unique_ptr<sdk::Program> Compile(std::string_view, std::string_view,
                                        const sdk::CompileOptions& options) override {
    return std::make_unique<Doubling>(options.partitions);
  }
  std::unique_ptr<sdk::Program> DeserializeProgram(std::string_view bytes,
                                                   const sdk::CompileOptions&) override {
    return std::make_unique<Doubling>(std::stoi(std::string(bytes)));
  }
};

}  // namespace

XLAPLUG_PLUGIN(Backend)
