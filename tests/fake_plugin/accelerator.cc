// Imitates behaviour of XLA's GPU and TPU clients that its CPU client does not have. Work waits in
// a queue, a view's owner is released while work on it is queued, a pinned buffer cannot be
// donated, and bfloat16 is tiled. A program with a donor in its text takes every argument that may
// be donated.
#include <cstdlib>
#include <map>
#include <set>

#include "fake.h"
#include "xlaplug/sdk/objects.h"
#include "xlaplug/sdk/slots.h"

namespace fake {
namespace {

namespace sdk = xlaplug::sdk;

struct Tracked {
  std::mutex mutex;
  sdk::Event queue;
  std::map<PJRT_Buffer*, std::function<void()>> views;
  std::multiset<PJRT_Buffer*> pins;
  std::set<PJRT_LoadedExecutable*> donors;
};
Tracked& tracked = *new Tracked;

template <typename Work>
auto Locked(Work work) {
  std::lock_guard lock(tracked.mutex);
  return work();
}

sdk::Event Queue() {
  return Locked([] { return tracked.queue; });
}

PJRT_Buffer* QueueCopy(const sdk::Array& from, PJRT_Device* device) {
  const size_t size = from.shape.ByteSize();
  const sdk::Memory to = device->client->backend->Allocate(device->description.id, size);
  const sdk::Event done = device->client->After(Queue().And(from.ready), [=] {
    if (size != 0) std::memcpy(to.get(), from.memory.get(), size);
  });
  return new PJRT_Buffer(device, {from.shape, to, done});
}

sdk::Memory Unowned(const void* data) {
  return {const_cast<void*>(data), [](void*) {}};
}

void ReleaseView(PJRT_Buffer* buffer) {
  if (auto view = Locked([&] { return tracked.views.extract(buffer); })) view.mapped()();
}

PJRT_Error* CreateView(PJRT_Client_CreateViewOfDeviceBuffer_Args* args) {
  const auto call_back = [a = *args] {
    a.on_delete_callback(a.device_buffer_ptr, a.on_delete_callback_arg);
  };
  if (auto fault = InjectFault("PJRT_Client_CreateViewOfDeviceBuffer")) {
    if (std::getenv("FAKE_PJRT_CALLS_BACK_ON_FAILURE")) call_back();
    return *fault;
  }
  const sdk::Shape shape = sdk::Shape::Of(args->element_type, args->dims, args->num_dims);
  args->buffer = new PJRT_Buffer(args->device, {shape, Unowned(args->device_buffer_ptr)});
  Locked([&] { tracked.views[args->buffer] = call_back; });
  return nullptr;
}

PJRT_Error* Put(PJRT_Client_BufferFromHostBuffer_Args* args) {
  if (args->host_buffer_semantics == PJRT_HostBufferSemantics_kImmutableOnlyDuringCall) {
    return WorkingTable().PJRT_Client_BufferFromHostBuffer(args);
  }
  const sdk::Shape shape = sdk::Shape::Of(args->type, args->dims, args->num_dims);
  args->buffer = QueueCopy({shape, Unowned(args->data)}, args->device);
  args->done_with_host_buffer = new PJRT_Event(args->buffer->Get().ready);
  return nullptr;
}

void RecordDonor(PJRT_Client_Compile_Args& args) {
  const std::string_view code(args.program->code, args.program->code_size);
  std::lock_guard lock(tracked.mutex);
  tracked.donors.erase(args.executable);
  if (code.find("buffer_donor") != code.npos) tracked.donors.insert(args.executable);
}

void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  const bool donates = Locked([&] { return tracked.donors.count(args.executable) != 0; });
  const int64_t* kept = args.options->non_donatable_input_indices;
  const int64_t* kept_end = kept + args.options->num_non_donatable_input_indices;
  const size_t results = args.executable->compiled->program->ResultCount();
  for (size_t row = 0; row < args.num_devices; ++row) {
    sdk::Event all = Queue();
    for (size_t i = 0; i < results; ++i) {
      PJRT_Buffer* argument = args.argument_lists[row][i];
      const sdk::Array array = argument->Get();
      if (reinterpret_cast<uintptr_t>(array.memory.get()) % 16 != 0) {
        throw sdk::InvalidArgument("An argument's address is not a multiple of 16.");
      }
      if (donates && std::find(kept, kept_end, static_cast<int64_t>(i)) == kept_end) {
        if (Locked([&] { return tracked.pins.count(argument) + tracked.views.count(argument); })) {
          throw sdk::InvalidArgument("A buffer that another library has was donated.");
        }
        argument->Delete();
      }
      args.output_lists[row][i] = QueueCopy(array, argument->device);
      all = all.And(args.output_lists[row][i]->Get().ready);
    }
    if (args.device_complete_events) args.device_complete_events[row] = new PJRT_Event(all);
  }
}

void DescribeLayout(PJRT_Buffer_GetMemoryLayout_Args& args) {
  static const int64_t tile = 1024;
  static const size_t tile_rank = 1;
  WorkingTable().PJRT_Buffer_GetMemoryLayout(&args);
  if (args.buffer->shape.type != PJRT_Buffer_Type_BF16) return;
  args.layout.tiled.tile_dims = &tile;
  args.layout.tiled.tile_dim_sizes = &tile_rank;
  args.layout.tiled.num_tiles = 1;
}

void RefuseIfDeleted(PJRT_Buffer* buffer) {
  if (!buffer->TryGet()) throw sdk::Error(PJRT_Error_Code_INTERNAL, "Asked after Delete.");
}

}  // namespace

void FillAcceleratorTable(PJRT_Api& table, const char* null_slot) {
  table = WorkingTable();
  table.PJRT_Client_CreateViewOfDeviceBuffer = CreateView;
  table.PJRT_Client_BufferFromHostBuffer = Put;
  table.PJRT_Client_Compile = [](auto* args) {
    PJRT_Error* error = WorkingTable().PJRT_Client_Compile(args);
    if (error == nullptr) RecordDonor(*args);
    return error;
  };
  table.PJRT_Event_OnReady = [](auto* args) {
    const auto fault = InjectFault("PJRT_Event_OnReady");
    return fault ? *fault : WorkingTable().PJRT_Event_OnReady(args);
  };
  if (std::string_view(null_slot) == "PJRT_Event_OnReady") table.PJRT_Event_OnReady = nullptr;
  XLAPLUG_SDK_SLOT(PJRT_Event_IsReady, a.is_ready = a.event->event.IsReady());
  XLAPLUG_SDK_SLOT(PJRT_LoadedExecutable_Execute, Execute(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_CopyToDevice,
                   a.dst_buffer = QueueCopy(a.buffer->Get(), a.dst_device));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Delete, a.buffer->Delete(), ReleaseView(a.buffer));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Destroy, ReleaseView(a.buffer), delete a.buffer);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_GetMemoryLayout, DescribeLayout(a));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_IsOnCpu, RefuseIfDeleted(a.buffer), a.is_on_cpu = false);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_Memory, RefuseIfDeleted(a.buffer),
                   a.memory = a.buffer->device->memories[0]);
  XLAPLUG_SDK_SLOT(PJRT_Buffer_IncreaseExternalReferenceCount, a.buffer->Refer(+1),
                   Locked([&] { tracked.pins.insert(a.buffer); }));
  XLAPLUG_SDK_SLOT(PJRT_Buffer_DecreaseExternalReferenceCount, a.buffer->Refer(-1),
                   Locked([&] { tracked.pins.erase(tracked.pins.find(a.buffer)); }));
}

}  // namespace fake

// Work that is queued from now on waits for FakeResumeWork.
FAKE_EXPORT void FakeHoldWork() {
  std::lock_guard lock(fake::tracked.mutex);
  if (fake::tracked.queue.IsReady()) fake::tracked.queue = xlaplug::sdk::Event::Pending();
}

FAKE_EXPORT void FakeResumeWork() { fake::Queue().Finish(); }
