// Implements PJRT's execute call: checks the arguments, hands over the donated ones, and runs.
#pragma once

#include "xlaplug/sdk/objects.h"
#include "xlaplug/sdk/transfers.h"

namespace xlaplug::sdk {

inline std::vector<PJRT_Device*> DevicesToRunOn(const Compiled& compiled, PJRT_Device* chosen) {
  if (compiled.devices.empty()) {
    throw InvalidArgument("The program has no device in this process. Run it in another.");
  }
  if (chosen == nullptr) return compiled.devices;
  const auto& allowed =
      compiled.is_portable ? compiled.devices[0]->client->devices : compiled.devices;
  if (std::find(allowed.begin(), allowed.end(), chosen) != allowed.end()) return {chosen};
  throw InvalidArgument("The program was not compiled for execute_device. Use one of its devices.");
}

namespace detail {

// Returns what is wrong with the arrays, or nothing.
inline std::string Mismatch(const char* kind, const std::vector<Array>& arrays,
                            const std::vector<Shape>& shapes) {
  if (arrays.size() != shapes.size()) {
    return "There are " + std::to_string(arrays.size()) + " " + kind + "(s), and the program has " +
           std::to_string(shapes.size()) + ".";
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (arrays[i].shape.IsSameAs(shapes[i])) continue;
    return "The " + std::string(kind) + " at index " + std::to_string(i) + " is " +
           arrays[i].shape.ToString() + ", and the program declares " + shapes[i].ToString() + ".";
  }
  return {};
}

inline std::vector<Array> ReadyArguments(const Compiled& compiled, PJRT_Device* device,
                                         PJRT_Buffer* const* buffers, size_t count) {
  std::vector<Array> arrays;
  arrays.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (buffers[i]->device != device) throw InvalidArgument("An argument is on another device.");
    arrays.push_back(buffers[i]->Get());
  }
  if (const auto& parameters = compiled.details.parameters) {
    const std::string problem = Mismatch("argument", arrays, *parameters);
    if (!problem.empty()) throw InvalidArgument(problem);
  }
  for (const Array& array : arrays) compiled.program->AwaitArgument(array.ready);
  return arrays;
}

inline bool MustKeep(const PJRT_ExecuteOptions* options, int64_t index) {
  if (options == nullptr) return false;
  const int64_t* first = options->non_donatable_input_indices;
  const int64_t* last = first + options->num_non_donatable_input_indices;
  return std::find(first, last, index) != last;
}

// The program gets a copy if another buffer, a view or unfinished work still uses the memory.
inline void Donate(PJRT_Buffer& buffer, Array& array, bool must_keep) {
  if (!must_keep) buffer.Delete();
  // Copying the pointer synchronizes with the threads that have released it.
  if (Memory(array.memory).use_count() == 2) return;
  array = CopyArray(array, buffer.device, buffer.device);
  array.ready.Await();
}

inline void CheckResults(const Compiled& compiled, const std::vector<std::vector<Array>>& rows,
                         size_t device_count) {
  if (rows.size() != device_count) {
    throw Error(PJRT_Error_Code_INTERNAL, "ExecuteOnAll did not return a list for each device.");
  }
  for (const std::vector<Array>& row : rows) {
    if (row.size() != compiled.program->ResultCount()) {
      throw Error(PJRT_Error_Code_INTERNAL, "Execute did not return ResultCount arrays.");
    }
    if (!compiled.details.parameters) continue;
    const std::string problem = Mismatch("result", row, compiled.results);
    if (!problem.empty()) throw Error(PJRT_Error_Code_INTERNAL, problem);
  }
}

}  // namespace detail

inline void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  if (args.executable->deleted) throw InvalidArgument("The executable has been deleted.");
  const Compiled& compiled = *args.executable->compiled;
  const auto devices = DevicesToRunOn(compiled, args.execute_device);
  if (args.num_devices != devices.size()) throw InvalidArgument("Give arguments for each device.");

  // Everything is checked before any device starts, and before any buffer is donated.
  ProgramCall call = {{}, {}, args.options ? args.options->launch_id : 0};
  for (size_t row = 0; row < devices.size(); ++row) {
    PJRT_Buffer* const* buffers = args.num_args ? args.argument_lists[row] : nullptr;
    call.devices.push_back(devices[row]->index);
    call.arguments.push_back(
        detail::ReadyArguments(compiled, devices[row], buffers, args.num_args));
  }
  for (size_t row = 0; row < devices.size(); ++row) {
    for (size_t i : compiled.details.donated) {
      detail::Donate(*args.argument_lists[row][i], call.arguments[row][i],
                     detail::MustKeep(args.options, i));
    }
  }

  std::vector<std::vector<Array>> results = compiled.program->ExecuteOnAll(call);
  detail::CheckResults(compiled, results, devices.size());
  for (size_t row = 0; row < devices.size(); ++row) {
    Event all = call.finished;
    for (size_t i = 0; i < results[row].size(); ++i) {
      if (args.device_complete_events) all = all.And(results[row][i].ready);
      args.output_lists[row][i] = new PJRT_Buffer(devices[row], std::move(results[row][i]));
    }
    if (args.device_complete_events) args.device_complete_events[row] = new PJRT_Event(all);
  }
}

}  // namespace xlaplug::sdk
