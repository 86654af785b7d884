#include "hf/resolve.h"

#include "base/url.h"
#include "hf/snapshot.h"
#include "hf/url_copy.h"

namespace runtime {
namespace {

hub::Name name_of(const Section& settings, const std::string& key) {
  return hub::parse_name(settings.hub_values().at(key).name).value();
}

// The user may have meant either a path or a name, so an error mentions both.
template <typename Body>
auto explained(const Section& settings, const std::string& key, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    const HubValue& value = settings.hub_values().at(key);
    if (is_url(value.name))
      throw Error(error.exit_status(), fmt::format("{}: {}", settings.locate(key), error.what()));
    throw Error(
        error.exit_status(),
        fmt::format("{}: {} does not exist, so {} was taken as a name on Hugging Face, but "
                    "{}",
                    settings.locate(key), value.as_path.string(), value.name, error.what()));
  }
}

}  // namespace

void resolve_hub_names(Section& settings, HubFiles files) {
  for (const auto& [key, value] : settings.hub_values())
    fetch_copy(settings, key, choose_commit(settings, key), files);
}

HubCommit choose_commit(const Section& settings, const std::string& key,
                        const std::string& earlier) {
  if (is_url(settings.hub_values().at(key).name)) return {"none"};
  const hub::Name name = name_of(settings, key);
  return explained(settings, key, [&] {
    const std::optional<hub::Name> before = hub::parse_name(earlier);
    const bool stays = before && before->repository == name.repository &&
                       hub::is_commit(before->revision) &&
                       (name.revision.empty() || hub::was_at(name, before->revision));
    return HubCommit{stays ? before->revision : hub::current_commit(name), stays};
  });
}

void fetch_copy(Section& settings, const std::string& key, const HubCommit& commit,
                HubFiles files) {
  const bool needs_weights = files == HubFiles::kAll && !settings.hub_values().at(key).is_tokenizer;
  const auto weights = needs_weights ? hub::Weights::kNeeded : hub::Weights::kLeftOut;
  if (const std::string url = settings.hub_values().at(key).name; is_url(url)) {
    const auto copy = explained(settings, key, [&] { return hub::copy_of_url(url, weights); });
    return settings.use_copy(key, plain_url(url), copy);
  }
  // A commit kept from an earlier run must not be cached as the branch's current commit.
  const hub::Name name = name_of(settings, key), pinned = name.at(commit.hash);
  const fs::path copy = explained(settings, key, [&] {
    return hub::fetch(commit.is_kept ? pinned : name, commit.hash, weights);
  });
  settings.use_copy(key, pinned.text(), copy);
}

std::string pinned_name(const Section& settings, const std::string& key,
                        const std::string& commit) {
  const std::string& given = settings.hub_values().at(key).name;
  return is_url(given) ? plain_url(given) : name_of(settings, key).at(commit).text();
}

}  // namespace runtime
