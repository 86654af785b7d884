// Asio resolves, listens and connects. No io_context outlives its call, so none crosses a fork.
#include "comm/socket.h"

#include <fcntl.h>
#include <poll.h>

#include <boost/asio/ip/tcp.hpp>

#include <map>

namespace runtime {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

constexpr size_t kMaxLineBytes = 1 << 22;

tcp::resolver::results_type resolve(const std::string& name, uint16_t port) {
  asio::io_context context;
  boost::system::error_code error;
  auto found = tcp::resolver(context).resolve(name, std::to_string(port), error);
  if (!error && !name.empty()) return found;  // Asio reads an empty name as this node.
  refuse("cannot find the node \"{}\": {}; set --master-addr to the first node's name or address",
         name, error ? error.message() : "the name is empty");
}

int configure_connection(int descriptor) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(descriptor, level, option, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A firewall may drop the attempt to connect, which the system would retry for minutes.
  set(IPPROTO_TCP, TCP_SYNCNT, 3);
  // Probes keep firewalls from dropping an idle connection. An outage of ten minutes breaks it.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 30);
  set(IPPROTO_TCP, TCP_KEEPCNT, 20);
  return descriptor;
}

Socket close_on_exec(int descriptor) {
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return Socket(descriptor);
}

// `query` is getsockname or getpeername. It fails if the peer has left.
std::optional<tcp::endpoint> endpoint_of(int descriptor, decltype(getsockname) query) {
  tcp::endpoint endpoint;
  auto length = static_cast<socklen_t>(endpoint.capacity());
  return query(descriptor, endpoint.data(), &length) == 0 ? std::optional(endpoint) : std::nullopt;
}

// Returns nothing if the address does not belong to this node.
std::optional<Socket> try_listen(const tcp::endpoint& endpoint) try {
  asio::io_context context;
  return close_on_exec(tcp::acceptor(context, endpoint, /*reuse_addr=*/true).release());
} catch (const boost::system::system_error& error) {
  if (error.code().value() == EADDRNOTAVAIL || error.code().value() == EAFNOSUPPORT) return {};
  fail("cannot listen on port {}: {}; choose another with --master-port", endpoint.port(),
       error.code().message());
}

Socket listen_on(const tcp::endpoint& endpoint) {
  if (std::optional<Socket> listener = try_listen(endpoint)) return std::move(*listener);
  fail("cannot listen on {}, which is not an address of this node; check --master-addr",
       endpoint.address().to_string());
}

// Many systems resolve a node's own name to a loopback address (Debian to 127.0.1.1), and some add
// link-local addresses. The other nodes resolve that name differently.
bool is_local_alias(const std::string& address, const std::string& name) {
  if (address == name) return address == "127.0.1.1";
  return is_loopback(address) || address.starts_with("169.254.") || address.starts_with("fe80:");
}

}  // namespace

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

Socket Socket::listen(const std::string& address, uint16_t port) {
  return listen_on(*resolve(address, port).begin());
}

Socket Socket::listen_as(const std::string& name, uint16_t port) {
  if (name == "localhost") return listen(kLoopback, port);
  tcp protocol = tcp::v6();
  std::map<std::string, Socket> own;
  for (const tcp::endpoint endpoint : resolve(name, port)) {
    const std::string address = endpoint.address().to_string();
    if (endpoint.address().is_v4()) protocol = tcp::v4();
    if (is_local_alias(address, name) || own.contains(address)) continue;
    if (auto listener = try_listen(endpoint)) own.emplace(address, std::move(*listener));
  }
  if (own.size() == 1) return std::move(own.begin()->second);
  // With nss-myhostname, the name resolves to every interface here and to one of them elsewhere.
  own.clear();
  return listen_on({protocol, port});
}

Socket Socket::connect(const std::string& name, uint16_t port) {
  asio::io_context context;
  boost::system::error_code error;
  for (const tcp::endpoint endpoint : resolve(name, port)) {
    tcp::socket socket(context);
    if (socket.open(endpoint.protocol(), error)) continue;
    configure_connection(socket.native_handle());
    if (!socket.connect(endpoint, error)) return close_on_exec(socket.release());
  }
  fail("{}", error.message());
}

void Socket::wait_briefly(const std::vector<const Socket*>& sockets) {
  std::vector<pollfd> waiting;
  for (const Socket* socket : sockets) waiting.push_back({socket->descriptor_, POLLIN});
  poll(waiting.data(), waiting.size(), /*timeout=*/50);
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint16_t Socket::own_port() const {
  return endpoint_of(descriptor_, getsockname).value().port();
}

std::string Socket::own_address() const {
  return endpoint_of(descriptor_, getsockname).value().address().to_string();
}

std::string Socket::peer_address() const {
  const std::optional<tcp::endpoint> peer = endpoint_of(descriptor_, getpeername);
  return peer ? peer->address().to_string() : "an unknown address";
}

std::optional<Socket> Socket::accept() const {
  pollfd waiting{descriptor_, POLLIN};
  if (poll(&waiting, 1, 0) <= 0) return std::nullopt;
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EMFILE || errno == ENFILE))
    fail("cannot accept a rank: {}; raise `ulimit -n` on the first node", std::strerror(errno));
  return accepted < 0 ? std::nullopt : std::optional(Socket(configure_connection(accepted)));
}

void Socket::send(const std::string& line) const {
  const std::string text = line + '\n';
  for (size_t sent = 0; sent < text.size();) {
    const ssize_t count = ::send(descriptor_, &text[sent], text.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    sent += std::max<ssize_t>(count, 0);
  }
}

std::optional<std::vector<std::string>> Socket::receive(size_t max_lines) {
  std::array<char, 1 << 14> buffer;
  const ssize_t count = recv(descriptor_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  const bool is_gone = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  unread_.append(buffer.data(), std::max<ssize_t>(count, 0));
  std::vector<std::string> lines;
  for (size_t end = 0; lines.size() < max_lines && (end = unread_.find('\n')) != std::string::npos;
       unread_.erase(0, end + 1)) {
    lines.push_back(unread_.substr(0, end));
  }
  if ((is_gone && lines.empty()) || unread_.size() > kMaxLineBytes) return std::nullopt;
  return lines;
}

void Socket::stop_receiving() const {
  shutdown(descriptor_, SHUT_RD);
}

}  // namespace runtime
