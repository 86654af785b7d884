#include "remote/hub/datasets.h"

#include <spdlog/spdlog.h>

#include <mutex>

#include "config/hub_name.h"
#include "remote/hub/client.h"

namespace runtime::hub {
namespace {

Name dataset_name(const std::string& url) {
  const std::optional<Name> name = parse_dataset_url(url);
  if (!name) refuse("{}: expected hf://datasets/ORG/NAME/PATH, or NAME@REVISION in it", url);
  return *name;
}

// A process keeps the commit that it has seen first, since the revision may move on meanwhile.
std::string commit_of(const Name& name) {
  static std::mutex mutex;
  static std::map<std::string, std::string> commits;
  const std::scoped_lock lock(mutex);
  std::string& commit = commits[name.repository + '@' + name.revision];
  if (commit.empty()) {
    commit = Client(name.repository, Client::kDataset, /*was_reached=*/false)
                 .commit_of(name.revision.empty() ? "main" : name.revision, /*retries=*/true);
    spdlog::info("reading hf://datasets/{}@{}", name.repository, commit);
  }
  return commit;
}

// Calls `request` with a client and the commit, and adds the URL to its error.
template <typename Request>
auto at_commit(const std::string& url, const Name& name, const Request& request) try {
  Client client(name.repository, Client::kDataset, /*was_reached=*/true);
  return request(client, commit_of(name));
} catch (const Error& error) {
  throw Error(error.exit_status(), fmt::format("{}: {}", url, error.what()));
}

}  // namespace

std::optional<remote::Entries> list_dataset(const std::string& url) {
  const Name name = dataset_name(url);
  const auto folder = at_commit(url, name, [&](Client& client, const std::string& commit) {
    return client.folder(commit, name.path);
  });
  if (!folder) return std::nullopt;
  remote::Entries entries;
  for (const auto& [path, file] : folder->files)
    entries[fs::path(path).filename()] = remote::Object{file.size, file.hash()};
  for (const std::string& path : folder->folders) entries[fs::path(path).filename()];
  return entries;
}

void read_dataset(const std::string& url, int64_t offset, std::span<char> out) try {
  const Name name = dataset_name(url);
  at_commit(url, name, [&](Client& client, const std::string& commit) {
    client.read(commit, name.path, offset, out);
  });
} catch (const Error& error) {
  // The file was listed, so this is no bad input, which could be skipped as a damaged sample.
  fail("{}", error.what());
}

bool is_dataset_root(const std::string& url) {
  return dataset_name(url).path.empty();
}

}  // namespace runtime::hub
