#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <vector>

#include "base/error.h"
#include "remote/hub/network.h"

namespace runtime::hub {
namespace {

std::string digest(const EVP_MD* kind, const std::string& opening, const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool is_fine = state && EVP_DigestInit(state.get(), kind) == 1 &&
                 EVP_DigestUpdate(state.get(), opening.data(), opening.size()) == 1;
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> buffer(1 << 20); is_fine && file;) {
    file.read(buffer.data(), std::ssize(buffer));
    is_fine = EVP_DigestUpdate(state.get(), buffer.data(), file.gcount()) == 1;
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  if (!is_fine || !file.eof() || EVP_DigestFinal(state.get(), bytes.data(), &size) != 1)
    fail("{}: cannot compute its hash", path.string());
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + size, ""));
}

}  // namespace

std::string sha256_of(const fs::path& file) {
  return digest(EVP_sha256(), "", file);
}

std::string git_hash_of(const fs::path& file) {
  return digest(EVP_sha1(), fmt::format("blob {}", fs::file_size(file)) + '\0', file);
}

}  // namespace runtime::hub
