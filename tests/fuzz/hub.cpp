// Each input is read as a name, as a URL, as a page of the Hub's list of files, and as a list in
// the cache.
#include "base/error.h"
#include "config/hub_name.h"
#include "harness.h"
#include "remote/hub/listing.h"

namespace {

using runtime::hub::Listing;

void check_inside(const std::string& name) {
  const std::string path = (std::filesystem::path("/cache") / name).lexically_normal();
  fuzz::require(path == "/cache/" + name && name.find('\0') == std::string::npos,
                "this stays inside its folder: " + name);
}

void check(const Listing& listing) {
  for (const auto& [path, file] : listing) {
    check_inside(path);
    check_inside(file.hash());
  }
  const std::string stored = to_stored(listing);
  fuzz::require(to_stored(runtime::hub::from_stored(stored)) == stored, "a list reads back");
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  if (const auto name = runtime::hub::parse_name(input)) {
    require(name->text() == input, "a name loses nothing");
    for (const std::string& part : {name->repository, name->path, name->revision})
      check_inside(part);
  }
  if (const auto name = runtime::hub::parse_dataset_url("hf://datasets/" + std::string(input))) {
    for (const std::string& part : {name->repository, name->path, name->revision})
      check_inside(part);
  }
  // It is the caller that adds the name to a refusal.
  const std::string text(input);
  runtime::hub::Folder page;
  Listing stored;
  if (accepts<runtime::Error>("", [&] { add_page(text, page); })) check(page.files);
  if (accepts<runtime::Error>("", [&] { stored = runtime::hub::from_stored(text); })) check(stored);
}
