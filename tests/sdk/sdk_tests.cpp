// The SDK as a third party uses it: `runtime new`, the installed tree, the examples and the
// tutorial.
#include <fstream>
#include <regex>

#include "harness/workspace.h"

namespace {

constexpr const char* kBuild = "cmake -S . -B build && cmake --build build";

std::string cmake_setting(const std::string& name) {
  const std::string cache = read_text(build_dir() + "/CMakeCache.txt");
  const size_t line = cache.find("\n" + name + ":");
  REQUIRE_MESSAGE(line != std::string::npos, name);
  const size_t value = cache.find('=', line) + 1;
  return cache.substr(value, cache.find('\n', value) - value);
}

// A user's shell, in a folder outside the checkout. Its cmake, cc and c++ are this build's, since
// the system need not have any.
class Shell {
 public:
  Shell() {
    std::string name = fs::temp_directory_path() / "runtime-sdk-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    home_ = folder_ = fs::canonical(name);
    fs::create_directory(home_ / "tools");
    for (const auto& [tool, setting] :
         {std::pair("cmake", "CMAKE_COMMAND"), std::pair("cc", "CMAKE_C_COMPILER"),
          std::pair("c++", "CMAKE_CXX_COMPILER")}) {
      const fs::path script = home_ / "tools" / tool;
      std::ofstream(script) << "#!/bin/sh\nexec '" << cmake_setting(setting) << "' \"$@\"\n";
      fs::permissions(script, fs::perms::owner_exec, fs::perm_options::add);
    }
    path_ = (home_ / "tools").string() + ":" +
            fs::path(cmake_setting("CMAKE_MAKE_PROGRAM")).parent_path().string() + ":/usr/bin:/bin";
  }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell() {
    std::error_code ignored;
    fs::remove_all(home_, ignored);
  }

  fs::path operator/(const fs::path& name) const { return folder_ / name; }
  void add_to_path(const fs::path& folder) { path_ = folder.string() + ":" + path_; }

  // Every line must succeed, and a `cd` lasts.
  Outcome run(const std::string& lines) {
    std::string script = "cd '" + folder_.string() + "'\n";
    std::istringstream text(lines);
    for (std::string line; std::getline(text, line);) script += line + " || exit\n";
    std::ofstream(home_ / "script") << script << "printf %s \"$PWD\" >\"$HOME/folder\"\n";
    const std::string variables = "HOME=\"$PWD\" CC=cc CXX=c++ PATH='" + path_ +
                                  "' CMAKE_GENERATOR='" + cmake_setting("CMAKE_GENERATOR") + "'";
    const Outcome outcome =
        Process(home_, "exec env -i" + kNoSpinning + variables + " bash script", "").finish();
    REQUIRE_MESSAGE(outcome.status == 0, lines, "\n", outcome.out, outcome.err);
    folder_ = read_text(home_ / "folder");
    return outcome;
  }

  // Installs this build, moves the tree, and returns its prefix.
  fs::path install() {
    run("cmake --install '" + build_dir() + "' --prefix ~/first\nmv ~/first ~/'moved tree'");
    return home_ / "moved tree";
  }

 private:
  fs::path home_, folder_;
  std::string path_;
};

void check_learns(const fs::path& run, double share_of_first_loss) {
  const std::vector<json> steps = Workspace::metrics(run);
  REQUIRE(steps.size() > 1);
  CHECK(steps.back()["loss"].get<double>() <
        share_of_first_loss * steps.front()["loss"].get<double>());
}

struct Fenced {
  std::string language, text;
};

std::vector<Fenced> fenced_blocks(const std::string& page) {
  std::istringstream lines(read_text(source_dir() + "/docs/" + page));
  std::vector<Fenced> blocks;
  bool is_inside = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      is_inside = !is_inside;
      if (is_inside) blocks.push_back({line.substr(3)});
    } else if (is_inside) {
      blocks.back().text += line + "\n";
    }
  }
  return blocks;
}

// Each hunk opens with "@@ FILE", and its old lines must occur in that file exactly once.
void apply_diff(const Shell& shell, const std::string& diff) {
  struct Hunk {
    std::string file, before, after;
  };
  std::vector<Hunk> hunks;
  std::istringstream lines(diff);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("@@ ")) {
      hunks.push_back({line.substr(3), "\n", "\n"});
      continue;
    }
    REQUIRE_MESSAGE((!hunks.empty() && line.find_first_of("+- ") == 0), line);
    if (line[0] != '+') hunks.back().before += line.substr(1) + "\n";
    if (line[0] != '-') hunks.back().after += line.substr(1) + "\n";
  }
  for (const auto& [file, before, after] : hunks) {
    std::string text = read_text(shell / file);
    const size_t at = text.find(before);
    REQUIRE_MESSAGE((at != std::string::npos && at == text.rfind(before)), file, before);
    std::ofstream(shell / file) << text.replace(at, before.size(), after);
  }
}

}  // namespace

TEST_CASE("sdk: the commands that `runtime new` prints work, with nothing on PATH") {
  Shell shell;
  for (const std::string kind : {"model", "strategy", "data", "logger"}) {
    INFO(kind);
    const Outcome written =
        shell.run("cd\n'" + build_dir() + "/bin/runtime' new " + kind + " my-" + kind);
    CHECK(std::ranges::distance(fs::directory_iterator(shell / ("my-" + kind))) == 3);
    const Outcome followed = shell.run(written.out.substr(written.out.find("\n\n") + 2));
    if (kind == "logger") {
      CHECK(std::ranges::count(read_text(shell / "runs/my-logger/my-logger.csv"), '\n') == 21);
      continue;
    }
    CHECK(followed.mentions("This layout matches one rank") == 1);
    check_learns(shell / ("runs/my-" + kind), 0.8);
  }
}

TEST_CASE("sdk: `runtime new` refuses a bad name, and loses no file") {
  const Workspace workspace;
  for (const std::string name : {"''", "a/b", "..", "1st", "'a b'", "a.so", "a,b", "é"})
    workspace.refuses("new model " + name, {"cannot name a plugin", "a letter"});
  workspace.refuses("new model " + std::string(65, 'a'), {"at most 64"});
  workspace.refuses("new strategy none", {"none", "choose another name"});
  workspace.refuses("new data esm2", {"already is a plugin", "esm2.so"});
  CHECK(!fs::exists(workspace / "esm2"));
  CHECK(workspace.command("new optimizer mine").status == 2);

  workspace.write("full/exp.toml", "kept");
  workspace.write("file", "");
  fs::create_symlink("nowhere", workspace / "link");
  for (const std::string name : {"full", "file", "link"})
    workspace.refuses("new model " + name, {name, "not an empty folder"});
  CHECK(read_text(workspace / "full/exp.toml") == "kept");

  fs::create_directory(workspace / "empty");
  workspace.succeeds("new data empty");
  CHECK(fs::exists(workspace / "empty/empty.cpp"));
}

TEST_CASE("sdk: an installed tree that was moved has every plugin, and trains the demo") {
  Shell shell;
  const fs::path prefix = shell.install();
  shell.add_to_path(prefix / "bin");
  CHECK(shell.run("runtime plugins").out ==
        shell.run("'" + build_dir() + "/bin/runtime' plugins").out);
  shell.run(
      "runtime run ~/'moved tree'/share/runtime/configs/demo.toml --nproc 2 run.device=cpu "
      "train.steps=3 schedule.warmup_steps=0 train.batch_samples=2 data.max_length=64");
  check_learns(shell / "runs/demo", 0.99);
  CHECK(read_text(shell / "runs/demo/config.toml").find(prefix / "share/runtime") !=
        std::string::npos);
  for (const auto& file : fs::directory_iterator(prefix / "share/runtime/cmake"))
    CHECK_MESSAGE(read_text(file).find(source_dir() + "/") == std::string::npos,
                  file.path().string());
}

TEST_CASE("sdk: the examples build against the installed SDK, and match under every strategy") {
  Shell shell;
  shell.add_to_path(shell.install() / "bin");
  for (const auto& [example, layouts] :
       cover({"c_model", "custom_kernel"},
             {"2 --strategy ddp", "2 --strategy fsdp", "4 --strategy hsdp=2",
              "2 --strategy megatron_fsdp", "2 --strategy tp=2", "2 --strategy cp=2",
              "2 --strategy pp=2 train.micro_batch_samples=3"})) {
    INFO(example);
    shell.run("cp -r ~/'moved tree'/share/runtime/examples/" + example + " ~\ncd ~/" + example);
    shell.run(kBuild);
    shell.run("runtime check build/" + example + ".so");
    shell.run("runtime run exp.toml --nproc 4 --strategy fsdp,tp=2");
    check_learns(shell / "runs" / example, 0.4);
    for (const std::string& layout : layouts)
      shell.run("runtime verify exp.toml --nproc " + layout);
  }
}

TEST_CASE("sdk: the example with experts builds, learns, and matches under ep") {
  Shell shell;
  shell.add_to_path(shell.install() / "bin");
  shell.run("cp -r \"$(runtime --share-dir)/examples/moe_model\" .\ncd moe_model");
  shell.run(kBuild);
  CHECK(shell.run("runtime check build/moe_model.so").mentions("pp=2, fsdp,ep") == 1);
  shell.run("runtime run exp.toml --nproc 4 --strategy fsdp,ep=2");
  check_learns(shell / "runs/moe_model", 0.2);
  shell.run("runtime verify exp.toml --nproc 4 --strategy fsdp,tp=2,ep=4");
}

TEST_CASE("sdk: a dataset builds with the installed kit, which names a missing package") {
  Shell shell;
  shell.add_to_path(shell.install() / "bin");
  shell.run("cp -r \"$(runtime --share-dir)/examples/json_text\" .\ncd json_text");
  CHECK(shell
            .run("! cmake -S . -B bad -DCMAKE_FIND_ROOT_PATH=/nowhere "
                 "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY")
            .mentions("libpcre2-dev") > 0);
  shell.run("cmake -S . -B build -DCMAKE_PREFIX_PATH='" + cmake_setting("CMAKE_PREFIX_PATH") +
            "' && cmake --build build");
  shell.run("runtime check build/json_text.so --config exp.toml");
  shell.run("runtime run exp.toml --nproc 2 --strategy fsdp");
  check_learns(shell / "runs/json_text", 0.1);
}

TEST_CASE("sdk: the installed manual links to and runs only files that are installed") {
  Shell shell;
  shell.add_to_path(shell.install() / "bin");
  const std::string printed = shell.run("runtime --share-dir").out;
  const fs::path share = printed.substr(0, printed.find('\n'));
  const std::regex link(R"(\]\(([^):#]+)[)#])"), config(R"([ `](configs/[\w./-]+\.\w+))"),
      shared(R"(--share-dir\)/([\w./-]+))");
  int count = 0;
  for (const auto& entry : fs::recursive_directory_iterator(share)) {
    const fs::path& page = entry.path();
    if (page.extension() != ".md") continue;
    const std::string text = read_text(page);
    for (const auto& [pattern, folder] :
         {std::pair(&link, page.parent_path()), {&config, share}, {&shared, share}}) {
      for (std::sregex_iterator match(text.begin(), text.end(), *pattern), end; match != end;
           ++match, ++count)
        CHECK_MESSAGE(fs::exists(folder / match->str(1)), page.string(), ": ", match->str(1));
    }
  }
  CHECK(count > 200);
}

TEST_CASE("sdk: it installs alone, has the ABI's version, and needs only a compiler") {
  Shell shell;
  shell.run("cmake -S '" + source_dir() +
            "/sdk' -B build-sdk && cmake --install build-sdk --prefix sdk");
  shell.run("cp -r '" + source_dir() + "/examples/c_model' '" + source_dir() +
            "'/examples/custom_kernel/*.cpp .");
  shell.run("cmake -S c_model -B c_model/build -DCMAKE_PREFIX_PATH=\"$PWD/sdk\"");
  shell.run("cmake --build c_model/build");

  std::smatch abi;
  const std::string version = shell.run("'" + build_dir() + "/bin/runtime' --version").out;
  REQUIRE(std::regex_search(version, abi, std::regex(R"(ABI (\d+)\.(\d+))")));
  fs::create_directory(shell / "asker");
  std::ofstream(shell / "asker/CMakeLists.txt")
      << "cmake_minimum_required(VERSION 3.24)\nproject(asker NONE)\n"
         "find_package(runtime ${WANTED} REQUIRED)\n";
  const std::string ask =
      "cmake --fresh -S asker -B asker/build -DCMAKE_PREFIX_PATH=\"$PWD/sdk\" "
      "-DWANTED=" +
      abi.str(1) + ".";
  shell.run(ask + abi.str(2));
  CHECK(shell.run("! " + ask + std::to_string(std::stoi(abi.str(2)) + 1)).mentions("version") > 0);

  shell.add_to_path(build_dir() + "/bin");
  for (const auto& [language, text] : fenced_blocks("sdk.md")) {
    if (language == "sh") shell.run("cp c_model/c_model.c .\nPREFIX=sdk\n" + text);
  }
  shell.run("runtime run c_model/exp.toml model.plugin=./c_model.so train.steps=2");
  shell.run("runtime run '" + source_dir() +
            "/examples/custom_kernel/exp.toml' "
            "model.plugin=./custom_kernel.so train.steps=2");
}

TEST_CASE("sdk: plugins built against the frozen 1.0 header run") {
  Shell shell;
  shell.add_to_path(build_dir() + "/bin");
  const std::string frozen = source_dir() + "/tests/abi/1.0";
  const auto build_and_run = [&](const std::string& compiler, const std::string& name,
                                 const std::string& ending) {
    INFO(name);
    shell.run("cd ~/" + name + "\nmkdir -p build");
    shell.run(compiler + " -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Werror " +
              "-shared -fPIC -fvisibility=hidden -MD -I '" + frozen + "' -I '" + source_dir() +
              "/sdk/include' " + name + ending + " -o build/" + name + ".so");
    const std::string included = read_text(shell / ("build/" + name + ".d"));
    CHECK(included.find("tests/abi/1.0/runtime/abi.h") != std::string::npos);
    CHECK(included.find("sdk/include/runtime/abi.h") == std::string::npos);
    shell.run("runtime run exp.toml");
    check_learns(shell / "runs" / name, 0.8);
  };
  shell.run("cp -r '" + source_dir() + "/examples/c_model' .");
  build_and_run("cc -std=c11", "c_model", ".c");
  for (const std::string kind : {"model", "strategy", "data"}) {
    shell.run("cd\nruntime new " + kind + " my_" + kind);
    build_and_run("c++ -std=c++20", "my_" + kind, ".cpp");
  }
  // That strategy stores parameters. It would all-reduce the gradients of different experts.
  const std::string with_experts =
      "runtime verify ~/my_model/exp.toml model.plugin='" + build_dir() +
      "/tests/fixtures/router.so' run.plugin_path=\"$HOME/my_strategy/build\" --nproc 2 --strategy "
      "my_strategy";
  shell.run(with_experts);
  CHECK(shell.run("! " + with_experts + ",ep").mentions("different experts as replicas") > 0);
}

TEST_CASE("sdk: the tutorial can be followed") {
  Shell shell;
  shell.add_to_path(shell.install() / "bin");
  Outcome last;
  for (const auto& [language, text] : fenced_blocks("plugins.md")) {
    if (language == "sh") {
      last = shell.run(text);
    } else if (language == "diff") {
      apply_diff(shell, text);
    } else {
      REQUIRE(language == "text");
      std::istringstream lines(text);
      for (std::string line; std::getline(lines, line);)
        CHECK_MESSAGE(last.mentions(line) > 0, line, " is not in:\n", last.out, last.err);
    }
  }
  check_learns(shell / "runs/counting", 0.2);
}
