#include "pjrt/executable.h"

#include <algorithm>
#include <map>

#include "pjrt/dynamic_sizes.h"
#include "pjrt/out_of_memory.h"
#include "pjrt/upload.h"
#include "pjrt/xnnpack.h"

namespace xlaplug {
namespace {

// A buffer that is passed twice cannot be donated, so this adds its parameters to `kept`.
void AddRepeated(const Scratch::List<PJRT_Buffer*>& inputs, size_t count,
                 std::vector<int64_t>& kept) {
  std::vector<PJRT_Buffer*> sorted(inputs.begin(), inputs.end());
  std::sort(sorted.begin(), sorted.end());
  if (std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end()) return;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [first, last] = std::equal_range(sorted.begin(), sorted.end(), inputs[i]);
    if (last - first > 1) kept.push_back(i % count);
  }
}

// Equal shapes share a spec. With one for each array, a call would often miss the cache.
void AddSpecs(const Device& device, const Shapes& shapes, std::vector<SharedSpec>& specs) {
  std::map<std::pair<const ElementType*, std::vector<int64_t>>, SharedSpec> by_shape;
  for (const Shape& shape : shapes) {
    SharedSpec& spec = by_shape[{shape.type, shape.dims}];
    if (spec == nullptr) {
      spec = MakeSpec(device, shape);
    } else {
      spec->storage = BufferSpec::Storage::kMayDiffer;
    }
    specs.push_back(spec);
  }
}

// PJRT takes one list for each device. This returns where each of them starts in `handles`.
inline Scratch::List<PJRT_Buffer**> Rows(PJRT_Buffer** handles, size_t count, size_t width,
                                         Scratch& scratch) {
  auto rows = scratch.Reserve<PJRT_Buffer**>(count);
  for (size_t i = 0; i < count; ++i) rows.push_back(handles + i * width);
  return rows;
}

}  // namespace

Executable::Executable(std::vector<Device> devices, const Program& program)
    : devices_(std::move(devices)) {
  Padded<PJRT_Program> storage;
  const Client& client = *devices_.front().client;
  try {
    auto result = api().Call(XLAPLUG_SLOT(PJRT_Client_Compile), [&](auto& args) {
      args.client = client.handle();
      program.Fill(args, storage);
    });
    Adopt(result.executable);
  } catch (const Error& error) {
    client.ThrowIfRankFailed(error);
    throw;
  }
}

Executable::Executable(std::vector<Device> devices, const Serialized& serialized)
    : devices_(std::move(devices)) {
  const auto mended = WithoutKeptOperands(serialized.bytes);
  const std::string_view bytes = mended ? std::string_view(*mended) : serialized.bytes;
  auto result = api().Call(XLAPLUG_SLOT(PJRT_Executable_DeserializeAndLoad), [&](auto& args) {
    args.client = devices_.front().client->handle();
    args.serialized_executable = bytes.data();
    args.serialized_executable_size = bytes.size();
    if (serialized.compile_options.empty()) return;
    args.overridden_serialized_compile_options = serialized.compile_options.data();
    args.overridden_serialized_compile_options_size = serialized.compile_options.size();
  });
  Adopt(result.loaded_executable);
}

void Executable::Adopt(PJRT_LoadedExecutable* handle) {
  const Api* gate = &api();
  loaded_.reset(gate->NotNull(handle, "executable"), [gate](auto* loaded) {
    gate->Release(XLAPLUG_SLOT(PJRT_LoadedExecutable_Destroy),
                  [&](auto& args) { args.executable = loaded; });
  });
  auto inner = gate->Call(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetExecutable),
                          [&](auto& args) { args.loaded_executable = handle; });
  compiled_.emplace(*gate, inner.executable);
  QueryDevices();
  SetSignature({});
}

void Executable::QueryDevices() {
  auto placed = api().CallOptional(XLAPLUG_SLOT(PJRT_LoadedExecutable_AddressableDevices),
                                   [&](auto& args) { args.executable = loaded_.get(); });
  if (!placed) return;
  std::vector<Device> actual;
  for (PJRT_Device* device :
       api().CopyHandles(placed->addressable_devices, placed->num_addressable_devices, "device")) {
    actual.push_back({devices_.front().client, device});
  }
  if (actual.empty()) {
    throw FailedPrecondition("The program was placed only on devices of other processes.",
                             "Compile it for more devices, or name a device of this process.");
  }
  devices_ = std::move(actual);
}

std::optional<std::string> Executable::DeviceAssignment() const {
  auto result = api().CallOptional(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetDeviceAssignment),
                                   [&](auto& args) { args.executable = loaded_.get(); });
  if (!result) return std::nullopt;
  std::string bytes = CopyString(result->serialized_bytes, result->serialized_bytes_size);
  if (result->serialized_device_assignment_deleter) {
    result->serialized_device_assignment_deleter(result->serialized_device_assignment);
  }
  return bytes;
}

void Executable::SetSignature(Signature signature) {
  // The plugin's count decides the size of the output list. If ours differs, Launch queries shapes.
  const size_t count = compiled_->OutputCount();
  if (signature.results.size() != count) signature.results.assign(count, {});
  signature_ = std::move(signature);
  parameter_specs_.clear();
  result_specs_.clear();
  for (const Device& device : devices_) {
    if (signature_.parameters) AddSpecs(device, *signature_.parameters, parameter_specs_);
    AddSpecs(device, signature_.results, result_specs_);
  }
}

Executable::LaunchResult Executable::Execute(const Scratch::List<Argument>& arguments,
                                             Scratch& scratch) const {
  const size_t count = arguments.size() / devices_.size();
  signature_.CheckCount(count);
  size_t position = 0, on_host = 0;
  for (const Device& device : devices_) {
    for (size_t i = 0; i < count; ++i, ++position) {
      const Argument& argument = arguments[position];
      CheckArgument(i, argument, device, ParameterSpec(position));
      on_host += argument.buffer == nullptr;
    }
  }
  // If one device rejected its arguments, the others would wait for it forever in a collective.
  if (devices_.size() > 1) CheckNoneWasDonated(arguments);

  devices_.front().client->donated_handles().DestroyFinished();

  auto uploads = scratch.Reserve<Buffer>(on_host);
  auto inputs = scratch.Reserve<const Buffer*>(arguments.size());
  Shared shared;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].buffer == nullptr) {
      uploads.push_back(CopyFromHost({devices_[i / count]}, arguments[i].host,
                                     ParameterSpec(i) ? parameter_specs_[i] : nullptr));
    } else if (arguments[i].buffer->IsShared()) {
      shared.parameters.push_back(i % count);
      if (auto owner = arguments[i].buffer->ExternalOwner())
        shared.owners.push_back(std::move(owner));
    }
    inputs.emplace_back(arguments[i].buffer ? arguments[i].buffer : &uploads.back());
  }
  try {
    return ExplainErrors(devices_.front(), [&] { return Launch(inputs, shared, scratch); });
  } catch (const Error& error) {
    // A program whose signature is unknown may have consumed an argument without our noticing.
    if (error.code == PJRT_Error_Code_INVALID_ARGUMENT) CheckNoneWasDonated(arguments);
    throw;
  }
}

void Executable::CheckNoneWasDonated(const Scratch::List<Argument>& arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Buffer* buffer = arguments[i].buffer;
    if (buffer == nullptr || !buffer->IsDeleted()) continue;
    throw DeletedBufferError(ArgumentName(i % (arguments.size() / devices_.size())), *buffer);
  }
}

Executable::LaunchResult Executable::Launch(const Scratch::List<const Buffer*>& buffers,
                                            Shared& shared, Scratch& scratch) const {
  const size_t rows = devices_.size(), count = buffers.size() / rows;
  auto inputs = scratch.Reserve<PJRT_Buffer*>(buffers.size());
  for (const Buffer* buffer : buffers) inputs.push_back(buffer->handle());
  auto outputs = scratch.Make<PJRT_Buffer*>(result_specs_.size());
  const bool needs_events = outputs.empty() || !shared.owners.empty() || signature_.donates;
  auto events = scratch.Make<PJRT_Event*>(needs_events ? rows : 0);
  LaunchResult launched = {scratch.Reserve<Buffer>(outputs.size()),
                           scratch.Reserve<std::shared_ptr<const Event>>(events.size())};

  Padded<PJRT_ExecuteOptions> options;
  if (launch_ids_) options.fields.launch_id = launch_ids_->Next();
  std::vector<int64_t>& kept = shared.parameters;
  if (signature_.donates) AddRepeated(inputs, count, kept);
  options.fields.non_donatable_input_indices = kept.data();
  options.fields.num_non_donatable_input_indices = kept.size();
  const auto input_rows = Rows(inputs.data(), rows, count, scratch);
  const auto output_rows = Rows(outputs.data(), rows, signature_.results.size(), scratch);
  api().Call(XLAPLUG_SLOT(PJRT_LoadedExecutable_Execute), [&](auto& args) {
    args.executable = loaded_.get();
    args.options = &options.fields;
    args.argument_lists = input_rows.data();
    args.num_devices = rows;
    args.num_args = count;
    args.output_lists = output_rows.data();
    if (!events.empty()) args.device_complete_events = events.data();
  });

  // Give every handle an owner before the next call can throw, so that none leaks.
  for (size_t i = 0; i < outputs.size(); ++i) {
    launched.results.emplace_back(result_specs_[i], outputs[i]);
  }
  for (PJRT_Event* event : events) {
    launched.events.push_back(std::make_shared<const Event>(api(), event));
  }
  if (!shared.owners.empty()) {
    const auto owners = std::make_shared<decltype(shared.owners)>(std::move(shared.owners));
    for (const auto& event : launched.events) Event::KeepOrWait(event, owners);
  }
  // A donor that the compiler could not use is not consumed, so only the plugin can tell.
  for (size_t i = 0; signature_.donates && i < buffers.size(); ++i) {
    if (buffers[i]->IsDeleted()) buffers[i]->MarkDonated(launched.events[i / count]);
  }
  if (outputs.empty()) return launched;
  launched.events.clear();
  for (Buffer& result : launched.results) {
    api().NotNull(result.handle(), "output buffer");
    if (result.shape().type == nullptr) result.QueryShape();
    launched.has_dynamic_sizes |= result.is_dynamic();
  }
  launched.has_dynamic_sizes |= IsSizeMarker(launched.results.back());
  return launched;
}

}  // namespace xlaplug
