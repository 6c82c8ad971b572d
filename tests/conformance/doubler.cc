// A backend whose every program doubles one vector of float32, on a thread of its own.
#include <sstream>
#include <thread>

#include "xlaplug/sdk.h"

namespace {

namespace sdk = xlaplug::sdk;

sdk::Memory NewMemory(size_t size) {
  return {operator new(size), [](void* memory) { operator delete(memory); }};
}

struct Doubling : sdk::Program {
  size_t ResultCount() const override { return 1; }
  std::vector<sdk::Shape> ResultShapes() const override { return {{PJRT_Buffer_Type_F32, {8}}}; }

  std::vector<sdk::Array> Execute(int, const std::vector<sdk::Array>& arguments) override {
    const sdk::Array in = arguments.at(0);
    const sdk::Array out = {in.shape, NewMemory(in.shape.ByteSize()), sdk::Event::Pending()};
    std::thread([in, out] {
      for (int64_t i = 0; i < in.shape.dims[0]; ++i) {
        static_cast<float*>(out.memory.get())[i] = 2 * static_cast<float*>(in.memory.get())[i];
      }
      out.ready.Finish();
    }).detach();
    return {out};
  }
};

std::string Describe(const sdk::CompileOptions& options) {
  std::ostringstream text;
  text << options.replicas << "x" << options.partitions << " on";
  for (int64_t id : options.device_ids) text << " " << id;
  for (const auto& [name, flag] : options.flags) {
    text << " " << name << "=";
    std::visit([&](const auto& value) { text << value; }, flag);
  }
  return text.str();
}

struct Backend : sdk::Backend {
  Backend(sdk::Options& options, const sdk::Store&) : count(options.Get<int64_t>("count", 4)) {}

  std::string PlatformName() const override { return "doubler"; }
  int DeviceCount() const override { return count; }
  sdk::Memory Allocate(int, size_t size) override { return NewMemory(size); }
  void CopyToDevice(int, const sdk::Memory& to, const void* from, size_t size) override {
    std::memcpy(to.get(), from, size);
  }
  void CopyToHost(int, void* to, const sdk::Memory& from, size_t size) override {
    std::memcpy(to, from.get(), size);
  }
  std::unique_ptr<sdk::Program> Compile(std::string_view, std::string_view,
                                        const sdk::CompileOptions& options) override {
    if (options.flags.count("describe")) throw sdk::InvalidArgument(Describe(options));
    return std::make_unique<Doubling>();
  }

  int count;
};

}  // namespace

XLAPLUG_PLUGIN(Backend)
