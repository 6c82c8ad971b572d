// Exercises the native code from several threads, without Python, for .ci/sanitize:
//
//   driver LIBRARY ROUNDS
//
// LIBRARY is the CPU plugin, the fake's variant ACCELERATOR, or the layer over either.
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "net/relay.h"
#include "pjrt/executable.h"
#include "pjrt/registry.h"
#include "pjrt/upload.h"

namespace soak {

using namespace xlaplug;

#define EXPECT(condition) \
  ((condition) ? void()   \
               : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::abort()))

template <typename Work>
bool Throws(Work work) {
  try {
    work();
    return false;
  } catch (const Error&) {
    return true;
  }
}

template <typename Work>
void OnThreads(int count, Work work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

// Runs `work` again and again on a thread of its own, for as long as this object lives.
class BackgroundLoop {
 public:
  explicit BackgroundLoop(std::function<void()> work)
      : thread_([this, work] {
          while (!ended_) work();
        }) {}
  ~BackgroundLoop() {
    ended_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

constexpr int64_t kWidth = 64;
struct alignas(64) Values {
  explicit Values(float value) { std::fill(data, data + kWidth, value); }
  HostArray array() const { return {data, {element_types::FromName("float32"), &kWidth, 1}}; }
  float data[kWidth];
};

void ExpectAll(const Buffer& buffer, float value) {
  Values read(-1);
  buffer.CopyToHost(read.data, sizeof(read.data));
  EXPECT(std::count(read.data, read.data + kWidth, value) == kWidth);
}

std::vector<Device> NewDevices(Library& library) {
  const NamedValues options = {{"cpu_device_count", int64_t{2}}};
  const auto client = std::make_shared<Client>(library, options, nullptr, ClientTraits());
  std::vector<Device> devices;
  for (PJRT_Device* handle : client->AddressableDevices()) devices.push_back({client, handle});
  return devices;
}

// The fake's programs return their arguments, so this one does too.
std::unique_ptr<Executable> CompileIdentity(const Device& device, bool donates) {
  const std::string code = std::string("func.func @main(%x: tensor<64xf32>") +
                           (donates ? " {jax.buffer_donor = true}" : "") +
                           ") -> tensor<64xf32> { return %x : tensor<64xf32> }";
  auto made = std::make_unique<Executable>(std::vector{device},
                                           Program{"mlir", code, "\x1a\x04\x20\x01\x28\x01"});
  const Shapes shapes = {{element_types::FromName("float32"), {kWidth}}};
  made->SetSignature({shapes, shapes, donates});
  return made;
}

Buffer Run(const Executable& executable, const Argument& argument) {
  Scratch scratch;
  auto arguments = scratch.Reserve<Argument>(1);
  arguments.emplace_back(argument);
  return std::move(executable.Execute(arguments, scratch).results[0]);
}

Buffer Run(const Executable& executable, const Buffer& buffer) {
  return Run(executable, Argument{&buffer, {}});
}

// The buffer is the memory's only owner.
Buffer View(const Device& device, float value) {
  const auto values = std::make_shared<Values>(value);
  return ViewOnDevice(device, values->array(), 0, values);
}

void MoveArrays(const std::vector<Device>& devices, const Executable& identity, float value) {
  const Buffer put = CopyFromHost({devices[0]}, Values(value).array());
  const Buffer result = Run(identity, put);
  Waiter waiter(std::make_shared<const Event>(result.ReadyEvent()));
  EXPECT(waiter.WaitFor(std::chrono::seconds(60)));
  ExpectAll(result.CopyTo({devices[1]}), value);
  ExpectAll(result.CopyTo({devices[1], devices[1].DefaultMemory().handle}), value);
  ExpectAll(Run(identity, Argument{nullptr, Values(value).array()}), value);
  auto values = std::make_shared<Values>(value);
  const HostArray array = values->array();
  ExpectAll(ShareFromHost({devices[0]}, array, std::move(values)), value);
}

void DropViewsEarly(const std::vector<Device>& devices, const Executable& donor, float value) {
  const Buffer result = Run(donor, View(devices[0], value));
  const Buffer copy = View(devices[0], value).CopyTo({devices[1]});
  ExpectAll(result, value);
  ExpectAll(copy, value);
}

void DonateAndPin(const Device& device, const Executable& donor, float value) {
  Buffer buffer = CopyFromHost({device}, Values(value).array());
  buffer.ReadyEvent().Await();
  EXPECT(buffer.IsDense());
  {
    const Buffer::Pin pin(buffer);
    ExpectAll(Run(donor, buffer), value);
    EXPECT(*static_cast<const float*>(pin.data()) == value);
  }
  ExpectAll(Run(donor, buffer), value);
  EXPECT(Throws([&] { Run(donor, buffer); }));
}

void DeleteWhileInUse(const Device& device, const Executable& identity, float value) {
  Buffer view = View(device, value);
  OnThreads(2, [&](int thread) {
    if (thread == 0) return view.Delete();
    std::optional<Buffer> result;
    if (!Throws([&] { result.emplace(Run(identity, view)); })) ExpectAll(*result, value);
  });
  EXPECT(Throws([&] { view.CopyTo({device}); }));
}

void ShareOneClient(Library& library, int rounds) {
  const std::vector<Device> devices = NewDevices(library);
  const auto identity = CompileIdentity(devices[0], false),
             donor = CompileIdentity(devices[0], true);
  OnThreads(4, [&](int thread) {
    for (int round = 0; round < rounds; ++round) {
      const float value = thread + 4 * round;
      MoveArrays(devices, *identity, value);
      DropViewsEarly(devices, *donor, value);
      DonateAndPin(devices[0], *donor, value);
      DeleteWhileInUse(devices[0], *identity, value);
    }
  });
}

void DropBusyClients(Library& library, int rounds) {
  OnThreads(3, [&](int) {
    for (int round = 0; round <= rounds / 10; ++round) {
      const std::vector<Device> devices = NewDevices(library);
      EXPECT(!devices[0].client->PlatformName().empty() && devices[1].Id() == 1);
      EXPECT(devices[0].Memories().at(0).Kind() == devices[0].DefaultMemory().Kind());
      const Buffer result = Run(*CompileIdentity(devices[0], false), View(devices[0], round));
      const Buffer copy = result.CopyTo({devices[1]});
      if (round % 2) ExpectAll(copy, round);
    }
  });
}

// The layer keeps both clients' handles in quarantine, and the first client to end destroys all.
void DropTwoClientsAtOnce(Library& library, int (*live)()) {
  std::vector<Device> devices[] = {NewDevices(library), NewDevices(library)};
  CompileIdentity(devices[1][0], false);
  {
    const Buffer buffer = CopyFromHost({devices[0][0]}, Values(0).array());
    for (int i = 0; i < 10000; ++i) buffer.ReadyEvent();
  }
  const int before = live();
  OnThreads(2, [&](int thread) {
    while (thread == 1 && live() >= before) std::this_thread::yield();
    devices[thread].clear();
  });
}

void RelayBytes(int rounds) {
  Relay relay;
  std::vector<int> sockets(3 * 4);
  OnThreads(3, [&](int thread) {
    int *near = &sockets[4 * thread], *far = near + 2;
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, near) == 0);
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, far) == 0);
    relay.Join(near[1], far[1]);
    // This is more than the sockets can hold, so the relay must buffer some of it.
    std::string sent(1 << 20, 0), received = sent;
    for (size_t i = 0; i < sent.size(); ++i) sent[i] = i % 251;
    for (int round = 0; round <= rounds / 10; ++round) {
      const int from = round % 2 ? near[0] : far[0], to = round % 2 ? far[0] : near[0];
      std::thread sender([&] { EXPECT(send(from, sent.data(), sent.size(), 0) == 1 << 20); });
      EXPECT(recv(to, received.data(), received.size(), MSG_WAITALL) == 1 << 20 &&
             received == sent);
      sender.join();
    }
  });
  OnThreads(2, [&](int) { relay.Stop(); });
  for (int socket : sockets) close(socket);
}

}  // namespace soak

int main(int, char** argv) {
  using namespace soak;
  Library& library = LoadLibrary(argv[1]);
  const int rounds = std::atoi(argv[2]);
  EXPECT(Throws([&] { LoadLibrary(__FILE__); }));

  const char* wrapped = std::getenv("XLAPLUG_LAYER_PLUGIN");
  void* plugin = dlopen(wrapped ? wrapped : argv[1], RTLD_NOW | RTLD_NOLOAD);
  const auto hold = reinterpret_cast<void (*)()>(dlsym(plugin, "FakeHoldWork"));
  const auto resume = reinterpret_cast<void (*)()>(dlsym(plugin, "FakeResumeWork"));
  {
    // This makes the fake's work finish sometimes at once, and sometimes long after the call.
    const BackgroundLoop stalling([&] {
      if (hold) hold();
      usleep(500);
      if (resume) resume();
      usleep(100);
    });
    ShareOneClient(library, rounds);
    DropBusyClients(library, rounds);
  }
  RelayBytes(rounds);

  const auto live = reinterpret_cast<int (*)()>(dlsym(plugin, "FakeLiveHandles"));
  if (live != nullptr) DropTwoClientsAtOnce(library, live);
  // A plugin thread may hold an event a little longer, and the validating layer holds some forever.
  if (live == nullptr || wrapped != nullptr) return 0;
  for (int i = 0; live() != 0 && i < 5000; ++i) usleep(1000);
  EXPECT(live() == 0);
}
