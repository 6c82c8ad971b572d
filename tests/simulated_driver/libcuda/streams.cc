// Streams and events. Each stream is a queue with a thread of its own.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "driver.h"

using namespace simulated;

// Becomes ready when a stream reaches a certain place in its queue.
using Marker = std::shared_future<void>;

struct CUstream_st {
  int device = CurrentDevice();
  // While a stream is captured, its work becomes nodes of this graph, and does not run.
  std::atomic<CUgraph> capture = nullptr;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::packaged_task<void()>> queue;
  Marker last;
  bool has_thread = false;
  bool is_destroyed = false;
};

struct CUevent_st {
  std::mutex mutex;
  Marker recorded;
};

namespace {

struct Streams {
  std::mutex mutex;
  std::map<CUstream, std::shared_ptr<CUstream_st>> all;
  std::map<int, CUstream> default_of_device;
};
Streams& streams = *new Streams;

CUstream Create() {
  auto stream = std::make_shared<CUstream_st>();
  streams.all[stream.get()] = stream;
  return stream.get();
}

std::shared_ptr<CUstream_st> Find(CUstream stream) {
  std::lock_guard lock(streams.mutex);
  if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    CUstream& by_default = streams.default_of_device[CurrentDevice()];
    stream = by_default = by_default ? by_default : Create();
  }
  const auto found = streams.all.find(stream);
  if (found == streams.all.end()) Fault("A stream was used that does not exist.");
  return found->second;
}

void Serve(std::shared_ptr<CUstream_st> stream) {
  std::unique_lock lock(stream->mutex);
  while (true) {
    stream->changed.wait(lock, [&] { return !stream->queue.empty() || stream->is_destroyed; });
    if (stream->queue.empty()) return;
    auto work = std::move(stream->queue.front());
    stream->queue.pop_front();
    lock.unlock();
    work();
    lock.lock();
  }
}

Marker EndOf(CUstream_st& stream) {
  std::lock_guard lock(stream.mutex);
  return stream.last;
}

Marker MarkerOf(CUevent event) {
  std::lock_guard lock(event->mutex);
  return event->recorded;
}

void Wait(const Marker& marker) {
  if (marker.valid()) marker.wait();
}

CUresult Query(const Marker& marker) {
  const bool is_ready =
      !marker.valid() || marker.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_ready ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

}  // namespace

namespace simulated {

int DeviceOf(CUstream stream) { return Find(stream)->device; }
int GpuOf(CUstream stream) { return VisibleGpus().at(DeviceOf(stream)); }

void Enqueue(CUstream handle, std::function<void()> work) {
  const auto stream = Find(handle);
  if (const CUgraph graph = stream->capture) {
    AddNode(graph, CU_GRAPH_NODE_TYPE_KERNEL);
    return;
  }
  std::lock_guard lock(stream->mutex);
  // A marker keeps its task, and a task may hold an earlier marker, so the work is dropped once
  // it has run. Otherwise a long run would keep the whole chain.
  auto once = [work = std::move(work)]() mutable { std::exchange(work, nullptr)(); };
  stream->last = stream->queue.emplace_back(std::move(once)).get_future();
  if (!std::exchange(stream->has_thread, true)) std::thread(Serve, stream).detach();
  stream->changed.notify_one();
}

void WaitForStream(CUstream stream) { Wait(EndOf(*Find(stream))); }

void WaitForDevice(int device) {
  std::vector<Marker> ends;
  {
    std::lock_guard lock(streams.mutex);
    for (const auto& [handle, stream] : streams.all) {
      if (stream->device == device) ends.push_back(EndOf(*stream));
    }
  }
  for (const Marker& end : ends) Wait(end);
}

}  // namespace simulated

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  std::lock_guard lock(streams.mutex);
  *stream = Create();
  return Call(__func__);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  std::lock_guard lock(streams.mutex);
  *stream = Create();
  return Call(__func__);
}

CUresult cuStreamDestroy(CUstream handle) {
  const auto stream = Find(handle);
  std::scoped_lock lock(streams.mutex, stream->mutex);
  streams.all.erase(handle);
  stream->is_destroyed = true;
  stream->changed.notify_one();
  return Call(__func__);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = ContextOf(Find(stream)->device);
  return Call(__func__);
}

CUresult cuStreamSynchronize(CUstream stream) {
  WaitForStream(stream);
  return Call(__func__);
}

CUresult cuStreamQuery(CUstream stream) {
  if (auto failure = Call(__func__)) return failure;
  return Query(EndOf(*Find(stream)));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  Enqueue(stream, [marker = MarkerOf(event)] { Wait(marker); });
  return Call(__func__);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  if (auto failure = Call(__func__)) return failure;
  Enqueue(stream, [=] { function(data); });
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = Find(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return Call(__func__);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*,
                                     const CUgraphEdgeData*, size_t, CUstreamCaptureMode) {
  Find(stream)->capture = graph;
  return Call(__func__);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = Find(stream)->capture.exchange(nullptr);
  return Call(__func__);
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = new CUevent_st;
  return Call(__func__);
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return Call(__func__);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const Marker end = EndOf(*Find(stream));
  std::lock_guard lock(event->mutex);
  event->recorded = end;
  return Call(__func__);
}

CUresult cuEventQuery(CUevent event) {
  if (auto failure = Call(__func__)) return failure;
  return Query(MarkerOf(event));
}

CUresult cuEventSynchronize(CUevent event) {
  Wait(MarkerOf(event));
  return Call(__func__);
}

// Every kernel takes equally long, so that the autotuner's choice is the same in each run.
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) {
  *milliseconds = 1;
  return Call(__func__);
}

// CUDA 13 calls it by this name.
CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}
