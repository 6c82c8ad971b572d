#include "pjrt/compiled.h"

#include <memory>

namespace xlaplug {
namespace {

PJRT_Executable* CompileAhead(const Topology& topology, const Program& program) {
  Padded<PJRT_Program> storage;
  auto result = topology.api().Call(XLAPLUG_SLOT(PJRT_Compile), [&](auto& args) {
    args.topology = topology.handle();
    program.Fill(args, storage);
  });
  return result.executable;
}

}  // namespace

Compiled::Compiled(const Topology& topology, const Program& program)
    : Compiled(topology.api(), CompileAhead(topology, program)) {}

Compiled::~Compiled() { api_.Release(XLAPLUG_SLOT(PJRT_Executable_Destroy), WithHandle()); }

size_t Compiled::OutputCount() const {
  return api_.Call(XLAPLUG_SLOT(PJRT_Executable_NumOutputs), WithHandle()).num_outputs;
}

std::optional<std::string> Compiled::Name() const {
  auto result = api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_Name), WithHandle());
  if (!result) return std::nullopt;
  return CopyString(result->executable_name, result->executable_name_size);
}

std::optional<std::vector<Shape>> Compiled::OutputShapes() const {
  std::vector<Shape> shapes;
  if (OutputCount() == 0) return shapes;
  auto types = api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_OutputElementTypes), WithHandle());
  auto sizes = api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_OutputDimensions), WithHandle());
  if (!types || !sizes || types->num_output_types != sizes->num_outputs) return std::nullopt;
  const int64_t* dims = sizes->dims;
  for (size_t i = 0; i < sizes->num_outputs; ++i) {
    const int code = ReadEnum(api_.NotNull(types->output_types, "list of output types")[i]);
    const size_t rank = api_.NotNull(sizes->dim_sizes, "list of output ranks")[i];
    if (rank != 0) api_.NotNull(dims, "list of output dimensions");
    shapes.push_back({element_types::FromCode(code), {dims, dims + rank}});
    dims += rank;
  }
  return shapes;
}

std::optional<std::pair<std::string, std::string>> Compiled::OptimizedProgram() const {
  Padded<PJRT_Program> program;
  auto fill = [&](auto& args) {
    args.executable = handle_;
    args.program = &program.fields;
  };
  // The first call gives the size, the second the code.
  if (!api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_OptimizedProgram), fill)) return {};
  std::string code(program.fields.code_size, '\0');
  program.fields.code = code.data();
  api_.Call(XLAPLUG_SLOT(PJRT_Executable_OptimizedProgram), fill);
  return std::pair(CopyString(program.fields.format, program.fields.format_size), std::move(code));
}

std::optional<NamedValues> Compiled::CostAnalysis() const {
  auto result = api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_GetCostAnalysis), WithHandle());
  if (!result) return std::nullopt;
  return FromPjrt(result->properties, result->num_properties);
}

std::optional<NamedValues> Compiled::MemoryUse() const {
  auto use = api_.CallOptional(XLAPLUG_SLOT(PJRT_Executable_GetCompiledMemoryStats), WithHandle());
  if (!use) return std::nullopt;
  return NamedValues{{"arguments", use->argument_size_in_bytes},
                     {"results", use->output_size_in_bytes},
                     {"aliased", use->alias_size_in_bytes},
                     {"temporaries", use->temp_size_in_bytes},
                     {"code", use->generated_code_size_in_bytes},
                     {"host", use->host_argument_size_in_bytes + use->host_output_size_in_bytes -
                                  use->host_alias_size_in_bytes + use->host_temp_size_in_bytes}};
}

std::string Compiled::Serialize() const {
  auto result = api_.Call(XLAPLUG_SLOT(PJRT_Executable_Serialize), WithHandle());
  auto* deleter = result.serialized_executable_deleter;
  const std::unique_ptr<PJRT_SerializedExecutable, decltype(deleter)> storage(
      deleter ? result.serialized_executable : nullptr, deleter);
  return {api_.NotNull(result.serialized_bytes, "serialization"), result.serialized_bytes_size};
}

}  // namespace xlaplug
