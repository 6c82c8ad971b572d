#include "layer/wrapping.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <utility>
#include <vector>

#include "layer/message.h"
#include "layer/padding.h"
#include "layer/tracing.h"
#include "layer/validation.h"

namespace xlaplug::layer {
namespace {

struct Wrapped {
  explicit Wrapped(Plugin real) : plugin(std::move(real)) {}

  Plugin plugin;
  pid_t owner = getpid();
  std::vector<void*> table;
  bool traces = Recorder::IsEnabled();
  std::optional<Validator> validator;
};

// These are never freed, because a plugin's threads may still make calls while the process exits.
Wrapped* wrapped[kMaxPlugins];
std::mutex wrap_mutex;

PJRT_Error* Forward(Wrapped& target, size_t function, void* args) {
  return target.validator ? target.validator->Call(function, args)
                          : CallPadded(target.plugin, function, args);
}

[[gnu::noinline]] PJRT_Error* Dispatch(void* args, size_t function, size_t plugin) {
  Wrapped& target = *wrapped[plugin];
  Recorder* recorder = target.traces ? Recorder::Get() : nullptr;
  if (recorder == nullptr) return Forward(target, function, args);
  TracedCall call(*recorder, target.plugin, function, AreReadable(function, args) ? args : nullptr);
  PJRT_Error* error = Forward(target, function, args);
  call.Finish(error);
  return error;
}

// A PJRT function does not know which table it was called through, so each slot needs a thunk.
template <size_t kNumber>
PJRT_Error* Thunk(void* args) {
  return Dispatch(args, kNumber % kNamedCount, kNumber / kNamedCount);
}

template <size_t... kNumbers>
constexpr auto MakeThunks(std::index_sequence<kNumbers...>) {
  return std::array<Plugin::Function*, sizeof...(kNumbers)>{Thunk<kNumbers>...};
}
constexpr auto kThunks = MakeThunks(std::make_index_sequence<kMaxPlugins * kNamedCount>());

std::string LibraryAt(const void* code) {
  Dl_info library = {};
  dladdr(code, &library);
  return library.dli_fname ? library.dli_fname : "";
}

void FillTable(Wrapped& made) {
  const Plugin& plugin = made.plugin;
  // Some callers read a slot without checking the table's size. The padding gives them null.
  made.table.resize((TableSize(*plugin.table) + kImplausibleSize) / sizeof(void*));
  std::memcpy(made.table.data(), plugin.table, TableSize(*plugin.table));
  const size_t count = made.traces || made.validator ? kNamedCount : kDeclaredCount;
  for (size_t function = 0; function < count; ++function) {
    if (plugin.At(function) == nullptr) continue;
    made.table[kFirstSlot / sizeof(void*) + function] =
        reinterpret_cast<void*>(kThunks[plugin.number * kNamedCount + function]);
  }
}

// This runs after the program's own exit handlers, which may still destroy handles.
[[gnu::destructor]] void ReportLeaks() {
  for (Wrapped* one : wrapped) {
    if (one && one->validator && !one->traces && one->owner == getpid())
      one->validator->ReportLeaks();
  }
}

}  // namespace

const PJRT_Api* Wrap(const PJRT_Api* table, const void* code) {
  if (table == nullptr || table->struct_size < kFirstSlot ||
      table->struct_size > 16 * kImplausibleSize ||
      table->pjrt_api_version.major_version != PJRT_API_MAJOR || HasShuffledSlots(*table)) {
    return table;
  }
  // The table may already be wrapped, by another installation's layer or through a shim's copy.
  const auto* first = reinterpret_cast<const void*>(Plugin{table, "", 0}.At(0));
  if (LibraryAt(first).find("libxlaplug_layer") != std::string::npos) return table;
  const std::string path = LibraryAt(code);

  std::lock_guard lock(wrap_mutex);
  for (int number = 0; number < static_cast<int>(kMaxPlugins); ++number) {
    Wrapped*& one = wrapped[number];
    if (one == nullptr) {
      one = new Wrapped(Plugin{table, path, number});
      if (Validator::IsEnabled()) one->validator.emplace(one->plugin);
      FillTable(*one);
      if (one->traces) RecordPlugin(one->plugin);
    }
    const auto* ours = reinterpret_cast<const PJRT_Api*>(one->table.data());
    if (table == ours || table == one->plugin.table) return ours;
  }
  PrintMessage("%s is not wrapped: the layer is limited to %zu plugins.", path.c_str(),
               kMaxPlugins);
  return table;
}

}  // namespace xlaplug::layer
