#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/world.h"

namespace runtime {

// A TCP socket that carries lines of text.
class Socket {
 public:
  // On loopback, unless the world is public. Port 0 takes a free one.
  static Socket listen(const World& world, uint16_t port);
  static Socket connect(const std::string& host, uint16_t port);

  Socket(Socket&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), unread_(std::move(other.unread_)) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  uint16_t own_port() const;
  std::string own_address() const;
  std::string peer_address() const;

  std::optional<Socket> accept() const;
  // A peer that has gone shows in `receive`, not here.
  void send(const std::string& line) const;
  // The whole lines that have arrived, without waiting. Nothing once the peer has gone.
  std::optional<std::vector<std::string>> receive();

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  std::string unread_;
};

// Returns when one has something to read, or after a moment.
void wait_briefly_for(const std::vector<const Socket*>& sockets);

}  // namespace runtime
