#include "pjrt/executable.h"

namespace xlaplug {
namespace {

std::string ArgumentName(size_t index) { return "Argument " + std::to_string(index); }

std::string Listed(const Executable::Shapes& shapes) {
  std::string text;
  for (const auto& shape : shapes) {
    text += (text.empty() ? "" : ", ") + (shape ? shape->view().ToString() : "?");
  }
  return "(" + text + ")";
}

Error Mismatch(size_t index, const ShapeView& given, const ShapeView& wanted) {
  return InvalidArgument(ArgumentName(index) + " is " + given.ToString() +
                         " but the program takes " + wanted.ToString() + ". " +
                         (given.type != wanted.type
                              ? std::string("Convert it to ") + wanted.type->name
                              : std::string("Reshape it")) +
                         ", or compile the program for " + given.ToString() + ".");
}

}  // namespace

Executable::Executable(Device device, const Program& program) : device_(std::move(device)) {
  const Api* gate = &api();
  Padded<PJRT_Program> storage;
  auto loaded = gate->Call(XLAPLUG_SLOT(PJRT_Client_Compile), [&](auto& args) {
    args.client = device_.client->handle();
    program.Fill(args, storage);
  });
  loaded_.reset(gate->NotNull(loaded.executable, "executable"), [gate](auto* handle) {
    gate->Release(XLAPLUG_SLOT(PJRT_LoadedExecutable_Destroy),
                  [&](auto& args) { args.executable = handle; });
  });

  auto compiled = gate->Call(XLAPLUG_SLOT(PJRT_LoadedExecutable_GetExecutable),
                             [&](auto& args) { args.loaded_executable = loaded_.get(); });
  compiled_.reset(gate->NotNull(compiled.executable, "executable"), [gate](auto* handle) {
    gate->Release(XLAPLUG_SLOT(PJRT_Executable_Destroy),
                  [&](auto& args) { args.executable = handle; });
  });

  auto outputs = gate->Call(XLAPLUG_SLOT(PJRT_Executable_NumOutputs),
                            [&](auto& args) { args.executable = compiled_.get(); });
  results_.resize(outputs.num_outputs);
}

std::optional<std::pair<std::string, std::string>> Executable::OptimizedProgram() const {
  Padded<PJRT_Program> program;
  auto fill = [&](auto& args) {
    args.executable = compiled_.get();
    args.program = &program.fields;
  };
  // The first call gives the size, the second the code.
  if (!api().CallOptional(XLAPLUG_SLOT(PJRT_Executable_OptimizedProgram), fill)) return {};
  std::string code(program.fields.code_size, '\0');
  program.fields.code = code.data();
  api().Call(XLAPLUG_SLOT(PJRT_Executable_OptimizedProgram), fill);
  return std::pair(CopyString(program.fields.format, program.fields.format_size), std::move(code));
}

void Executable::SetSignature(Shapes parameters, Shapes results) {
  parameters_ = std::move(parameters);
  // The plugin's count sizes the output list. Where it differs, ask each buffer for its shape.
  if (results.size() == results_.size()) results_ = std::move(results);
}

void Executable::CheckArguments(const std::vector<Argument>& arguments) const {
  if (parameters_ && arguments.size() != parameters_->size()) {
    throw InvalidArgument("The program takes " + std::to_string(parameters_->size()) +
                          (parameters_->size() == 1 ? " argument " : " arguments ") +
                          Listed(*parameters_) + " but got " + std::to_string(arguments.size()) +
                          ". Pass one array for each parameter, in order" +
                          (arguments.size() > parameters_->size()
                               ? "; JAX drops unused ones unless jit has keep_unused=True."
                               : "."));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Buffer* buffer = arguments[i].buffer;
    if (buffer != nullptr) {
      if (buffer->device().client != device_.client) {
        throw InvalidArgument(ArgumentName(i) +
                              " belongs to another client. Copy it with "
                              "client.put(np.asarray(buffer)).");
      }
      if (buffer->delete_was_called()) throw DeletedBufferError(ArgumentName(i), *buffer);
      if (buffer->device().handle != device_.handle) {
        throw InvalidArgument(ArgumentName(i) + " is on device " +
                              std::to_string(buffer->device().Id()) +
                              " but the program runs on device " + std::to_string(device_.Id()) +
                              ". Put all of its arguments on that device.");
      }
    }
    if (const Shape* wanted = parameters_ ? (*parameters_)[i].get() : nullptr) {
      const ShapeView given = buffer ? buffer->shape().view() : arguments[i].host.shape;
      if (!(given == wanted->view())) throw Mismatch(i, given, wanted->view());
    }
  }
}

std::vector<Buffer> Executable::Execute(const std::vector<Argument>& arguments) const {
  CheckArguments(arguments);
  std::vector<Buffer> uploads;
  std::vector<PJRT_Buffer*> inputs;
  inputs.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    if (argument.buffer == nullptr) uploads.push_back(Buffer::FromHost(device_, argument.host));
    inputs.push_back((argument.buffer ? *argument.buffer : uploads.back()).handle());
  }
  try {
    return Launch(inputs);
  } catch (const Error& error) {
    // Only the plugin knows of donation. Asking it after a refusal keeps good calls cheap.
    if (error.code() != PJRT_Error_Code_INVALID_ARGUMENT) throw;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Buffer* buffer = arguments[i].buffer;
      if (buffer && buffer->IsDeleted()) throw DeletedBufferError(ArgumentName(i), *buffer);
    }
    throw;
  }
}

std::vector<Buffer> Executable::Launch(const std::vector<PJRT_Buffer*>& inputs) const {
  std::vector<PJRT_Buffer*> handles(results_.size());
  std::vector<Buffer> outputs;
  outputs.reserve(handles.size());

  Padded<PJRT_ExecuteOptions> options;
  PJRT_Buffer* const* input_list = inputs.data();
  PJRT_Buffer** output_list = handles.data();
  PJRT_Event* done = nullptr;
  api().Call(XLAPLUG_SLOT(PJRT_LoadedExecutable_Execute), [&](auto& args) {
    args.executable = loaded_.get();
    args.options = &options.fields;
    args.argument_lists = &input_list;
    args.num_devices = 1;
    args.num_args = inputs.size();
    args.output_lists = &output_list;
    if (handles.empty()) args.device_complete_events = &done;
  });

  // Every handle gets an owner before anything can throw.
  for (size_t i = 0; i < handles.size(); ++i)
    outputs.emplace_back(device_, handles[i], results_[i]);
  for (size_t i = 0; i < handles.size(); ++i) {
    api().NotNull(handles[i], "output buffer");
    if (results_[i] == nullptr) outputs[i].AskForShape();
  }
  Event(api(), done).Await();
  return outputs;
}

}  // namespace xlaplug
