// A config as the user wrote it: files, then overrides, merged but not yet checked.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "config/value.h"

namespace runtime {

constexpr const char* kCommandLine = "command line";

struct Origin {
  std::string where;  // "exp.toml:12", or kCommandLine
  fs::path folder;    // what its paths are relative to
  int layer = 0;      // later files and overrides have higher numbers
};

struct Entry {
  Value value;
  Origin origin;
  // This is the text as typed on the command line, where strings need no quotes.
  std::optional<std::string> typed;
  // This is the entry of an earlier file or override that this one replaced.
  std::shared_ptr<const Entry> replaced;
};

struct RawSection {
  Origin origin;
  std::map<std::string, Entry> entries;
};

class Document {
 public:
  // Reads the file, after the chain of those that it extends.
  explicit Document(const fs::path& file);

  // Takes the value of --strategy: NAME[=SIZE],... or "none".
  void replace_strategies(const std::string& list);
  // Applies an override of the form SECTION.KEY=VALUE.
  void apply_override(const std::string& assignment);

  // Section names have the form "train" or "strategy.NAME".
  const std::map<std::string, RawSection>& sections() const { return sections_; }
  // Returns an empty section if the config lacks it.
  RawSection section(const std::string& name) const;

 private:
  friend class FileReader;

  RawSection& open_section(const std::string& name, const Origin& origin);
  void set(const std::string& section, const std::string& key, Entry entry);
  Origin next_command_line_origin();

  std::string file_name_;
  std::map<std::string, RawSection> sections_;
  int layers_ = 0;
};

// Returns whether the sections of this kind are named, as in [strategy.NAME].
bool has_subsections(std::string_view name);

// Resolves `text` relative to `folder`, unless it is absolute, is a URL, or starts with ~/.
fs::path resolve_path(const fs::path& folder, const std::string& text);

// Returns nothing if `text` is not a TOML value.
std::optional<Value> parse_value(const std::string& text);

}  // namespace runtime
