#pragma once

#include <list>
#include <mutex>
#include <string>
#include <thread>

namespace xlaplug {

// Copies bytes both ways between pairs of sockets, on a thread that does not need the GIL. It never
// closes a socket or forwards an end of file, because jaxlib's client aborts the process when its
// connection ends. The owner must shut that client down first.
class Relay {
 public:
  Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // Both sockets must stay open until Stop.
  void Join(int one, int other);
  void Stop();

 private:
  struct Pair {
    int one;
    int other;
    std::string unsent_to_one;
    std::string unsent_to_other;
  };

  void Run();
  void Watch(int descriptor, Pair* pair);

  int epoll_;
  int stop_event_;
  std::mutex mutex_;
  std::list<Pair> pairs_;
  std::thread thread_;
};

}  // namespace xlaplug
