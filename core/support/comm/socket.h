#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/world.h"

namespace runtime {

// A TCP socket that carries lines of text. It holds only a descriptor, so it survives a fork.
class Socket {
 public:
  // Listens on one of this node's addresses. Port 0 picks a free port.
  static Socket listen(const std::string& address, uint16_t port);
  // Listens on the address at which other nodes reach this one as `name`, or on every interface if
  // that address cannot be determined here.
  static Socket listen_as(const std::string& name, uint16_t port);
  static Socket connect(const std::string& name, uint16_t port);
  // Returns when one of the sockets has something to read, or after 50 ms.
  static void wait_briefly(const std::vector<const Socket*>& sockets);

  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept
      : descriptor_(other.release()), unread_(std::move(other.unread_)) {}
  ~Socket();

  int release() { return std::exchange(descriptor_, -1); }
  uint16_t own_port() const;
  std::string own_address() const;
  std::string peer_address() const;

  std::optional<Socket> accept() const;
  // Ignores errors, since `receive` reports a lost peer.
  void send(const std::string& line) const;
  // Returns the complete lines that have arrived, without blocking, or nothing if the peer is gone.
  std::optional<std::vector<std::string>> receive(size_t max_lines = SIZE_MAX);
  // Wakes a thread in `wait_briefly`. From then on, `receive` acts as if the peer were gone.
  void stop_receiving() const;

 private:
  int descriptor_;
  std::string unread_;
};

bool is_loopback(const std::string& address);

}  // namespace runtime
