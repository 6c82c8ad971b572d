// Tells a coordinator how this process ended. Python's exit hooks cannot see the exit status.
#pragma once

namespace xlaplug {

// Keeps a copy of `socket`. After a clean exit, waits up to `linger_seconds` for the peer to close.
void AddExitReport(int socket, double linger_seconds);

// Writes the status to each socket, as a line of the coordinator's protocol.
void SendExitReports(int status);

}  // namespace xlaplug
