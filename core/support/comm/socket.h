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
  // On one of this node's own addresses. Port 0 takes a free one.
  static Socket listen(const std::string& address, uint16_t port);
  // On the address at which other nodes reach this one as `name`. If that cannot be told from
  // here, on every interface.
  static Socket listen_as(const std::string& name, uint16_t port);
  static Socket connect(const std::string& host, uint16_t port);

  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), unread_(std::move(other.unread_)) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  uint16_t own_port() const;
  std::string own_address() const;
  std::string peer_address() const;
  bool listens_everywhere() const;

  std::optional<Socket> accept() const;
  // A peer that has gone shows in `receive`, not here.
  void send(const std::string& line) const;
  // The whole lines that have arrived, without waiting. Nothing once the peer has gone.
  std::optional<std::vector<std::string>> receive(size_t most = SIZE_MAX);

 private:
  int descriptor_;
  std::string unread_;
};

bool is_loopback(const std::string& address);

// Returns when one has something to read, or after a moment.
void wait_briefly_for(const std::vector<const Socket*>& sockets);

}  // namespace runtime
