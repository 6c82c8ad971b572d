// Frameworks read a program's shapes, layouts and shardings from its optimized form, so every
// program needs one, even if its compiler is not XLA.
#pragma once

#include <cctype>

#include "xlaplug/sdk/objects.h"
#include "xlaplug/sdk/slots.h"

namespace xlaplug::sdk::detail {

template <typename List, typename Write>
std::string Joined(const List& items, Write write) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text += (i ? ", " : "") + write(items[i], i);
  return text;
}

// MLIR abbreviates NumPy's names: uint8 is ui8, and float8_e5m2 is f8E5M2.
inline std::string MlirElementType(const Shape& shape) {
  const auto* known = element_types::FromCode(ReadEnum(shape.type));
  if (known == nullptr) throw Unimplemented("The program has an unknown element type.");
  const std::string name = known->name, bits = std::to_string(known->bits);
  if (name == "bool") return "i1";
  if (name == "bfloat16") return "bf16";
  if (name[0] == 'c') return "complex<f" + std::to_string(known->bits / 2) + ">";
  std::string text = (name[0] == 'u' ? "ui" : name.substr(0, 1)) + bits;
  if (const size_t at = name.find('_'); at != name.npos) {
    for (const char letter : name.substr(at + 1)) text += std::toupper(letter);
  }
  return text;
}

inline std::string MlirType(const Shape& shape, size_t /*index*/ = 0) {
  std::string text = "tensor<";
  for (int64_t dim : shape.dims) text += std::to_string(dim) + "x";
  return text + MlirElementType(shape) + ">";
}

inline std::string ShardingAttributes(const ProgramDetails& details) {
  const auto plain = [](const std::string& text, size_t) { return text; };
  const auto quoted = [](const std::string& text, size_t) { return '"' + text + '"'; };
  std::string results = Joined(details.result_shardings, plain);
  if (details.result_shardings.size() != 1) results = "{" + results + "}";
  return "mhlo.spmd_output_sharding = \"" + results + "\", mhlo.spmd_parameters_shardings = [" +
         Joined(details.parameter_shardings, quoted) + "]";
}

// Returns a module with the program's signature, whose body is one call of the backend.
inline std::string Outline(const Compiled& compiled) {
  const std::vector<Shape>& parameters = *compiled.details.parameters;
  const auto parameter = [](const Shape&, size_t i) { return "%p" + std::to_string(i); };
  const auto declared = [&](const Shape& x, size_t i) {
    return parameter(x, i) + ": " + MlirType(x);
  };
  const auto result = [](const Shape&, size_t i) { return "%r" + std::to_string(i); };
  const std::string results = Joined(compiled.results, result);
  const std::string types = Joined(compiled.results, MlirType);
  std::string text = "module attributes {";
  if (compiled.partitions > 1) text += ShardingAttributes(compiled.details);
  text += "} {\n  func.func @main(" + Joined(parameters, declared) + ") -> (" + types + ") {\n    ";
  text += results + (results.empty() ? "" : " = ") + "stablehlo.custom_call @compiled_program(" +
          Joined(parameters, parameter) + ") : (" + Joined(parameters, MlirType) + ") -> (" +
          types + ")\n";
  return text + "    return " + results + (results.empty() ? "" : " : ") + types + "\n  }\n}\n";
}

// XLA's clients read HLO only as an HloModuleProtoWithConfig.
inline std::string WithConfig(std::string_view module, const Compiled& compiled) {
  constexpr int kModuleShape = 4, kConfigLayout = 1, kConfigReplicas = 4, kConfigPartitions = 5;
  const std::string config = BytesField(kConfigLayout, BytesIn(module, kModuleShape)) +
                             IntegerField(kConfigReplicas, compiled.replicas) +
                             IntegerField(kConfigPartitions, compiled.partitions);
  return BytesField(1, module) + BytesField(2, config);
}

// `source` is null for a deserialized program.
inline void WriteOptimizedProgram(Compiled& compiled, const PJRT_Program* source) {
  ProgramDetails& details = compiled.details;
  const bool has_shardings =
      details.parameter_shardings.size() + details.result_shardings.size() > 0;
  const bool has_arrays =
      details.parameters && details.parameters->size() + compiled.results.size() > 0;
  if (!details.optimized_hlo.empty()) {
    compiled.optimized_format = "hlo_with_config";
    compiled.optimized_code = WithConfig(std::exchange(details.optimized_hlo, {}), compiled);
  } else if (details.parameters && (compiled.partitions == 1 || has_shardings || !has_arrays)) {
    compiled.optimized_format = "mlir";
    compiled.optimized_code = Outline(compiled);
  } else if (source && compiled.partitions == 1 &&
             std::string_view(source->format, source->format_size) == "mlir") {
    compiled.optimized_format = "mlir";
    compiled.optimized_code.assign(source->code, source->code_size);
  }
}

inline void ReportOptimizedProgram(PJRT_Executable_OptimizedProgram_Args& args) {
  const Compiled& compiled = *args.executable->compiled;
  if (compiled.optimized_format.empty()) {
    throw Unimplemented(
        "The program does not describe its parameters and shardings. Implement DescribeProgram.");
  }
  PJRT_Program& out = *args.program;
  Lend(compiled.optimized_format, out.format, out.format_size);
  if (out.code != nullptr) {
    if (out.code_size < compiled.optimized_code.size()) {
      throw InvalidArgument("The destination is smaller than the optimized program.");
    }
    compiled.optimized_code.copy(out.code, out.code_size);
  }
  out.code_size = compiled.optimized_code.size();
}

}  // namespace xlaplug::sdk::detail
