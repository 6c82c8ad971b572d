#include "net/relay.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string_view>
#include <system_error>

namespace xlaplug {
namespace {

constexpr size_t kChunk = 256 << 10;

int OrThrow(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

// Returns the bytes that did not fit. If the socket is broken, the bytes are dropped.
std::string_view Send(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN ? bytes : std::string_view();
    bytes.remove_prefix(sent);
  }
  return bytes;
}

// Events are edge-triggered, so this continues until one side would block.
void Pump(int from, int to, std::string& unsent, char* scratch) {
  unsent = std::string(Send(to, unsent));
  while (unsent.empty()) {
    const ssize_t received = recv(from, scratch, kChunk, MSG_DONTWAIT);
    if (received <= 0) return;
    unsent = Send(to, std::string_view(scratch, received));
  }
}

}  // namespace

Relay::Relay() : epoll_(OrThrow(epoll_create1(EPOLL_CLOEXEC))), stop_event_(-1) {
  try {
    stop_event_ = OrThrow(eventfd(0, EFD_CLOEXEC));
    Watch(stop_event_, nullptr);
    thread_ = std::thread(&Relay::Run, this);
  } catch (...) {
    close(epoll_);
    close(stop_event_);
    throw;
  }
}

Relay::~Relay() { Stop(); }

void Relay::Join(int one, int other) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) return;
  Pair& pair = pairs_.emplace_back(Pair{one, other, {}, {}});
  Watch(one, &pair);
  Watch(other, &pair);
}

void Relay::Stop() {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) return;
  eventfd_write(stop_event_, 1);
  thread_.join();
  close(epoll_);
  close(stop_event_);
}

void Relay::Watch(int descriptor, Pair* pair) {
  epoll_event event{};
  event.events = pair ? EPOLLIN | EPOLLOUT | EPOLLET : EPOLLIN;
  event.data.ptr = pair;
  OrThrow(epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event));
}

void Relay::Run() {
  const std::unique_ptr<char[]> scratch(new char[kChunk]);  // Zeroing would touch every page.
  epoll_event events[64];
  for (;;) {
    const int count = epoll_wait(epoll_, events, std::size(events), -1);
    if (count < 0 && errno != EINTR) return;
    for (int i = 0; i < count; ++i) {
      auto* pair = static_cast<Pair*>(events[i].data.ptr);
      if (pair == nullptr) return;
      Pump(pair->one, pair->other, pair->unsent_to_other, scratch.get());
      Pump(pair->other, pair->one, pair->unsent_to_one, scratch.get());
    }
  }
}

}  // namespace xlaplug
