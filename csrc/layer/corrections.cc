#include "layer/corrections.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "layer/fusion_types.h"
#include "pjrt/named_value.h"
#include "pjrt/xnnpack.h"

namespace xlaplug::layer {
namespace {

NamedValues AttributesOf(const Plugin& plugin) {
  const auto found = plugin.TryCall(XLAPLUG_SLOT(PJRT_Plugin_Attributes), [](auto&) {});
  return found ? FromPjrt(found->attributes, found->num_attributes) : NamedValues();
}

bool IsXlaOnCpu(const Plugin& plugin, const NamedValues& attributes, PJRT_Client* client) {
  const auto is_version = [](const auto& attribute) { return attribute.first == "xla_version"; };
  if (std::none_of(attributes.begin(), attributes.end(), is_version)) return false;
  const auto name = plugin.TryCall(XLAPLUG_SLOT(PJRT_Client_PlatformName),
                                   [&](auto& args) { args.client = client; });
  return name && CopyString(name->platform_name, name->platform_name_size) == "cpu";
}

bool NamesTheFlag(const Plugin& plugin, PJRT_Error* error) {
  const auto said =
      plugin.TryCall(XLAPLUG_SLOT(PJRT_Error_Message), [&](auto& args) { args.error = error; });
  return said &&
         CopyString(said->message, said->message_size).find(kXnnpackFlag) != std::string::npos;
}

// Calls the function with other bytes in two of its fields, and then restores them.
PJRT_Error* CallWith(const Plugin& plugin, size_t function, void* args, const char*& data,
                     size_t& size, std::string_view bytes) {
  const std::string_view given(std::exchange(data, bytes.data()), size);
  size = bytes.size();
  PJRT_Error* error = plugin.Call(function, args);
  data = given.data();
  size = given.size();
  return error;
}

}  // namespace

PJRT_Error* Compile(const Plugin& plugin, PJRT_Client_Compile_Args& args) {
  constexpr size_t kFunction = XLAPLUG_INDEX(PJRT_Client_Compile);
  if (!args.client || !args.compile_options) return plugin.Call(kFunction, &args);
  const NamedValues attributes = AttributesOf(plugin);
  if (IsXlaOnCpu(plugin, attributes, args.client)) {
    std::string options = WithoutXnnpack({args.compile_options, args.compile_options_size});
    if (LacksNewFusionTypes(attributes)) DropNewFusionTypes(options);
    PJRT_Error* error = CallWith(plugin, kFunction, &args, args.compile_options,
                                 args.compile_options_size, options);
    if (error == nullptr || !NamesTheFlag(plugin, error)) return error;
    // A release that lacks the flag also lacks the kernel.
    plugin.Destroy(XLAPLUG_INDEX(PJRT_Error_Destroy), error);
  }
  return plugin.Call(kFunction, &args);
}

PJRT_Error* Deserialize(const Plugin& plugin, PJRT_Executable_DeserializeAndLoad_Args& args) {
  constexpr size_t kFunction = XLAPLUG_INDEX(PJRT_Executable_DeserializeAndLoad);
  const char*& data = args.serialized_executable;
  size_t& size = args.serialized_executable_size;
  const auto mended = data ? WithoutKeptOperands({data, size}) : std::nullopt;
  return mended ? CallWith(plugin, kFunction, &args, data, size, *mended)
                : plugin.Call(kFunction, &args);
}

}  // namespace xlaplug::layer
