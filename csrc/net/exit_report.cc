#include "net/exit_report.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <string>
#include <vector>

namespace xlaplug {
namespace {

using Clock = std::chrono::steady_clock;

struct ExitReport {
  int socket;
  double linger_seconds;
  pid_t process;
};

// The list is never destroyed, because it is read while the process exits.
auto& exit_reports = *new std::vector<ExitReport>;

void AwaitClose(int socket, double seconds) {
  const Clock::time_point start = Clock::now();
  pollfd watched{socket, POLLRDHUP, 0};
  for (;;) {
    const double left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
    if (left <= 0) return;
    const int ready = poll(&watched, 1, static_cast<int>(std::min(left, 60.0) * 1000) + 1);
    if (ready > 0 || (ready < 0 && errno != EINTR)) return;
  }
}

}  // namespace

void AddExitReport(int socket, double linger_seconds) {
  const int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  if (copy >= 0) exit_reports.push_back({copy, linger_seconds, getpid()});
}

void SendExitReports(int status) {
  status &= 0xff;
  const std::string line = R"({"type": "exit", "status": )" + std::to_string(status) + "}\n";
  for (const ExitReport& report : exit_reports) {
    if (report.process != getpid()) continue;
    send(report.socket, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  for (const ExitReport& report : exit_reports) {
    if (report.process == getpid() && status == 0) {
      AwaitClose(report.socket, report.linger_seconds);
    }
  }
}

}  // namespace xlaplug
