// Answers PJRT's questions about the memory of a device, and the memory and cost of a program.
#pragma once

#include "xlaplug/sdk/objects.h"
#include "xlaplug/sdk/slots.h"
#include "xlaplug/sdk/transfers.h"

namespace xlaplug::sdk::detail {

inline void ReportMemoryStats(PJRT_Device_MemoryStats_Args& args) {
  PJRT_Device* device = DeviceOf(args.device, nullptr);
  std::map<std::string, int64_t> stats = device->client->backend->DeviceMemoryStats(device->index);
  const auto take = [&](const char* name, int64_t& field) {
    const auto entry = stats.extract(name);
    if (entry) field = entry.mapped();
    return !entry.empty();
  };
  if (!take("bytes_in_use", args.bytes_in_use)) {
    throw Error(PJRT_Error_Code_INTERNAL, "The memory statistics lack bytes_in_use. Add it.");
  }
  std::string known = "bytes_in_use";
#define XLAPLUG_SDK_STATISTIC(name) args.name##_is_set = take(#name, args.name), known += ", " #name
  XLAPLUG_SDK_STATISTIC(peak_bytes_in_use);
  XLAPLUG_SDK_STATISTIC(num_allocs);
  XLAPLUG_SDK_STATISTIC(largest_alloc_size);
  XLAPLUG_SDK_STATISTIC(bytes_limit);
  XLAPLUG_SDK_STATISTIC(bytes_reserved);
  XLAPLUG_SDK_STATISTIC(peak_bytes_reserved);
  XLAPLUG_SDK_STATISTIC(bytes_reservable_limit);
  XLAPLUG_SDK_STATISTIC(largest_free_block_bytes);
  XLAPLUG_SDK_STATISTIC(pool_bytes);
  XLAPLUG_SDK_STATISTIC(peak_pool_bytes);
#undef XLAPLUG_SDK_STATISTIC
  if (stats.empty()) return;
  throw Error(PJRT_Error_Code_INTERNAL, "PJRT has no memory statistic " + stats.begin()->first +
                                            ". Use one of: " + known + ".");
}

inline void ReportCosts(PJRT_Executable_GetCostAnalysis_Args& args) {
  const Compiled& compiled = *args.executable->compiled;
  if (compiled.costs.empty()) throw Unimplemented("The program has no cost analysis.");
  Lend(compiled.costs, args.properties, args.num_properties);
}

inline int64_t TotalBytes(const std::vector<Shape>& shapes) {
  int64_t total = 0;
  for (const Shape& shape : shapes) total += shape.ByteSize();
  return total;
}

inline void ReportMemoryUse(PJRT_Executable_GetCompiledMemoryStats_Args& args) {
  const Compiled& compiled = *args.executable->compiled;
  const ProgramDetails& details = compiled.details;
  if (!details.parameters) throw Unimplemented("The program does not describe its parameters.");
  int64_t donated = 0;
  for (size_t index : details.donated) donated += (*details.parameters)[index].ByteSize();
  args.generated_code_size_in_bytes = details.code_bytes;
  args.argument_size_in_bytes = TotalBytes(*details.parameters);
  args.output_size_in_bytes = TotalBytes(compiled.results);
  args.alias_size_in_bytes = std::min(donated, args.output_size_in_bytes);
  args.temp_size_in_bytes = details.temporary_bytes;
  args.host_generated_code_size_in_bytes = args.host_argument_size_in_bytes = 0;
  args.host_output_size_in_bytes = args.host_alias_size_in_bytes = args.host_temp_size_in_bytes = 0;
  if (args.struct_size >=
      PJRT_STRUCT_SIZE(PJRT_Executable_GetCompiledMemoryStats_Args, peak_memory_in_bytes)) {
    args.peak_memory_in_bytes = args.argument_size_in_bytes + args.output_size_in_bytes -
                                args.alias_size_in_bytes + args.temp_size_in_bytes;
  }
}

}  // namespace xlaplug::sdk::detail
