#include "config/hub_name.h"

#include "base/scratch_folder.h"
#include "unit.h"

namespace runtime::hub {

TEST_CASE("a Hugging Face name splits into repository, path and revision") {
  const std::string text = "org/model-1.5/vae/model.safetensors@refs/pr/7";
  const Name name = parse_name(text).value();
  CHECK(name.repository == "org/model-1.5");
  CHECK(name.path == "vae/model.safetensors");
  CHECK(name.revision == "refs/pr/7");
  CHECK(name.text() == text);
  CHECK(parse_name("a/b").value().at("v1").text() == "a/b@v1");
}

TEST_CASE("a Hugging Face name cannot leave its folder in the cache") {
  for (const std::string text : {"gpt2", "/a/b", "./a/b", "a/b/../c", "a/b@../c", "a/b@", "a--b/c",
                                 "a/b..c", "a/.b", "a/b-", "a b/c"})
    CHECK_MESSAGE(!parse_name(text), text);
}

TEST_CASE("a local path wins over a Hugging Face name") {
  const ScratchFolder folder;
  fs::create_directories(folder.path() / "runs/old");
  fs::create_symlink("absent", folder.path() / "runs/link");
  for (const std::string text : {"org/model", "org/model/vae", "runs/old/export@main"})
    CHECK_MESSAGE(is_hub_name(text, folder.path()), text);
  for (const std::string text : {"runs/old", "runs/link", "runs/old/export", "org/model.pt"})
    CHECK_MESSAGE(!is_hub_name(text, folder.path()), text);
}

}  // namespace runtime::hub
