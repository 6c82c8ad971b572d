#include "layer/compiling.h"

#include <algorithm>
#include <string_view>

#include "pjrt/named_value.h"

namespace xlaplug::layer {
namespace {

// XNNPACK's matrix product keeps a packed copy of its right operand, and takes any later operand at
// the same address for the same one.
constexpr std::string_view kFlag = "xla_cpu_use_xnnpack";

std::string ShortField(char number, std::string_view content) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(content.size())}.append(
      content);
}

// The entry of CompileOptionsProto.env_option_overrides that sets the flag to false.
std::string FlagTurnedOff() {
  return ShortField(7, ShortField(1, kFlag) + ShortField(2, std::string_view("\x10\0", 2)));
}

bool IsXlaOnCpu(const Plugin& plugin, PJRT_Client* client) {
  const auto found = plugin.TryCall(XLAPLUG_SLOT(PJRT_Plugin_Attributes), [](auto&) {});
  if (!found) return false;
  const NamedValues attributes = FromPjrt(found->attributes, found->num_attributes);
  const auto is_version = [](const auto& attribute) { return attribute.first == "xla_version"; };
  if (std::none_of(attributes.begin(), attributes.end(), is_version)) return false;
  const auto name = plugin.TryCall(XLAPLUG_SLOT(PJRT_Client_PlatformName),
                                   [&](auto& args) { args.client = client; });
  return name && CopyString(name->platform_name, name->platform_name_size) == "cpu";
}

bool NamesTheFlag(const Plugin& plugin, PJRT_Error* error) {
  const auto said =
      plugin.TryCall(XLAPLUG_SLOT(PJRT_Error_Message), [&](auto& args) { args.error = error; });
  return said && CopyString(said->message, said->message_size).find(kFlag) != std::string::npos;
}

}  // namespace

PJRT_Error* Compile(const Plugin& plugin, PJRT_Client_Compile_Args& args) {
  constexpr size_t kFunction = XLAPLUG_INDEX(PJRT_Client_Compile);
  if (!args.client || !args.compile_options || !IsXlaOnCpu(plugin, args.client)) {
    return plugin.Call(kFunction, &args);
  }
  const std::string_view given(args.compile_options, args.compile_options_size);
  // The last entry for a flag counts, so the caller may still turn it on.
  const std::string changed = FlagTurnedOff().append(given);
  const auto send = [&](std::string_view options) {
    args.compile_options = options.data();
    args.compile_options_size = options.size();
  };
  send(changed);
  PJRT_Error* error = plugin.Call(kFunction, &args);
  send(given);
  if (error == nullptr || !NamesTheFlag(plugin, error)) return error;
  // A release that lacks the flag also lacks the kernel.
  plugin.Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
  return plugin.Call(kFunction, &args);
}

}  // namespace xlaplug::layer
