// JAX sends its own release's defaults for all of XLA's flags. They name a kind of library fusion
// that the CPU plugin's release lacks, for which the plugin logs an error at each compile.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "pjrt/named_value.h"
#include "xlaplug/sdk/protobuf.h"

namespace xlaplug::layer {

// The version of StableHLO dates a plugin's XLA. That of the API does not, because the jaxlib
// plugin offers a new XLA through the SDK's older API.
inline bool LacksNewFusionTypes(const NamedValues& attributes) {
  const std::vector<int64_t> last_without = {1, 13, 3};
  return std::any_of(attributes.begin(), attributes.end(), [&](const auto& attribute) {
    const auto* version = std::get_if<std::vector<int64_t>>(&attribute.second);
    return attribute.first == "stablehlo_current_version" && version && *version <= last_without;
  });
}

// Changes serialized compile options in place. The plugin would ignore those kinds anyway.
inline void DropNewFusionTypes(std::string& options) {
  // Field numbers in XLA's compile_options.proto and xla.proto, named after message and field.
  constexpr int kOptionsBuild = 3, kBuildDebug = 3, kDebugYnnFusionTypes = 422;
  constexpr int kLastOldType = 4;
  std::string_view types = options;
  try {
    for (int field : {kOptionsBuild, kBuildDebug, kDebugYnnFusionTypes}) {
      types = sdk::detail::BytesIn(types, field);
    }
  } catch (const sdk::Error&) {
    return;  // The plugin reports malformed options itself.
  }
  const auto is_unknown = [](signed char type) { return type > kLastOldType; };
  const auto known = std::find_if_not(types.begin(), types.end(), is_unknown);
  if (known == types.end()) return;
  // The list is a set, so repeating a known kind drops the other and keeps every length as it is.
  char* first = options.data() + (types.data() - options.data());
  std::replace_if(first, first + types.size(), is_unknown, char{*known});
}

}  // namespace xlaplug::layer
