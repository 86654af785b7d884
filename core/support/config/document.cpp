#include "config/document.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/escape.h"
#include "base/text.h"
#include "base/url.h"
#include "config/toml.h"
#include "config/toml_limits.h"

namespace runtime {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20, kMaxKeyBytes = 1024;

toml::table parse_toml(const std::string& text) {
  check_toml_limits(text);
  return toml::parse(text);
}

// Plugins get keys and strings as C strings.
std::string without_nul(std::string text, const toml::node& node) {
  if (text.find('\0') == std::string::npos) return text;
  throw LimitExceeded{node.source().begin.line, "a key or a string holds \\u0000; remove it"};
}

std::string key_of(const std::string& prefix, const toml::key& key, const toml::node& node) {
  if (prefix.size() + key.length() > kMaxKeyBytes) {
    throw LimitExceeded{node.source().begin.line,
                        fmt::format("past the limit of {} bytes in a key", kMaxKeyBytes)};
  }
  return without_nul(prefix + from_utf8(key.str()), node);
}

// Flattens nested tables, since TOML reads the dots of an unquoted pattern as nesting.
void add_entries(const toml::table& table, const std::string& prefix, Value::Table& out);

Value convert(const toml::node& node) {
  if (const auto* flag = node.as_boolean()) return {flag->get()};
  if (const auto* integer = node.as_integer()) return {integer->get()};
  if (const auto* real = node.as_floating_point()) return {real->get()};
  if (const auto* text = node.as_string()) return {without_nul(from_utf8(text->get()), node)};
  if (const auto* array = node.as_array()) {
    Value::List list;
    for (const toml::node& item : *array) list.push_back(convert(item));
    return {std::move(list)};
  }
  if (const auto* table = node.as_table()) {
    Value::Table entries;
    add_entries(*table, "", entries);
    return {std::move(entries)};
  }
  std::ostringstream date;
  node.visit([&](const auto& value) { date << value; });
  return {date.str()};
}

void add_entries(const toml::table& table, const std::string& prefix, Value::Table& out) {
  for (const auto& [key, node] : table) {
    const std::string name = key_of(prefix, key, node);
    if (const auto* nested = node.as_table()) {
      add_entries(*nested, name + ".", out);
    } else {
      out.set(name, convert(node));
    }
  }
}

// Splits a dotted key into its parts. Dots inside quotes do not split it.
std::vector<std::string> key_parts(std::string_view key) {
  std::vector<std::string> parts(1);
  bool in_quotes = false;
  for (const char letter : key) {
    if (letter == '"' || letter == '\'') {
      in_quotes = !in_quotes;
    } else if (letter == '.' && !in_quotes) {
      parts.emplace_back();
    } else if (letter != ' ' || in_quotes) {
      parts.back() += letter;
    }
  }
  return parts;
}

}  // namespace

class FileReader {
 public:
  explicit FileReader(Document& document) : document_(document) {}

  void read(const fs::path& file) {
    if (std::error_code absent; fs::exists(file / "config.toml", absent))
      refuse("{}: got a run's folder, expected a config; use {}", file.string(),
             (file / "config.toml").string());
    const std::string text = read_file(file, kMaxFileBytes);
    if (text.find('\0') != std::string::npos) {
      refuse("{}: it contains NUL bytes, as UTF-16 text does; save it as UTF-8", file.string());
    }
    chain_.push_back(fs::weakly_canonical(file));
    try {
      add_file(file, parse_toml(text));
    } catch (const toml::parse_error& error) {
      refuse("{}:{}: not valid TOML: {}", file.string(), error.source().begin.line,
             error.description());
    } catch (const LimitExceeded& error) {
      refuse("{}:{}: {}", file.string(), error.line, error.what);
    }
  }

 private:
  void add_file(const fs::path& file, const toml::table& root) {
    Origin origin{file.string(), fs::absolute(file).parent_path()};
    if (const toml::node* base = root.get("extends")) read_base(file, *base);
    origin.layer = ++document_.layers_;
    for (const auto& [key, node] : root) {
      const std::string name = key_of("", key, node);
      if (name == "extends") continue;
      if (!has_subsections(name) || !node.is_table()) {
        add_section(name, node, origin);
        continue;
      }
      for (const auto& [own_name, options] : *node.as_table()) {
        add_section(key_of(name + '.', own_name, options), options, origin);
      }
    }
  }

  static Origin at_line(Origin origin, const toml::node& node) {
    origin.where += fmt::format(":{}", node.source().begin.line);
    return origin;
  }

  void read_base(const fs::path& file, const toml::node& base) {
    const std::string where = at_line({file.string()}, base).where;
    if (!base.is_string()) {
      refuse("{}: extends: got {}, expected the path of a file", where, to_toml(convert(base)));
    }
    const fs::path path = resolve_path(file.parent_path(), convert(base).get<std::string>());
    if (std::error_code unreachable; !fs::exists(path, unreachable))
      refuse("{}: extends: {} does not exist", where, path.string());
    if (std::ranges::count(chain_, fs::weakly_canonical(path)) > 0) {
      refuse("{}: extends: {} ends up extending itself; remove one \"extends\"", where,
             path.string());
    }
    read(path);
  }

  void add_section(const std::string& name, const toml::node& node, const Origin& file) {
    const Origin origin = at_line(file, node);
    if (!node.is_table()) {
      const std::string group = name.substr(0, name.find('.'));
      refuse(
          "{}: {}: got {}, expected a section such as [train] or [{}.NAME]; only \"extends\" may "
          "appear outside a section",
          origin.where, name, to_toml(convert(node)), has_subsections(group) ? group : "strategy");
    }
    document_.open_section(name, origin);
    for (const auto& [key, value] : *node.as_table()) {
      document_.set(name, key_of("", key, value), {convert(value), at_line(file, value)});
    }
  }

  Document& document_;
  std::vector<fs::path> chain_;
};

Document::Document(const fs::path& file) : file_name_(file.string()) {
  FileReader(*this).read(file);
}

RawSection Document::section(const std::string& name) const {
  const auto found = sections_.find(name);
  return found != sections_.end() ? found->second : RawSection{{file_name_}};
}

RawSection& Document::open_section(const std::string& name, const Origin& origin) {
  return sections_.try_emplace(name, RawSection{origin}).first->second;
}

void Document::set(const std::string& section, const std::string& key, Entry entry) {
  auto& entries = open_section(section, entry.origin).entries;
  const auto before = entries.find(key);
  if (before != entries.end()) entry.replaced = std::make_shared<Entry>(before->second);
  entries.insert_or_assign(key, std::move(entry));
}

Origin Document::next_command_line_origin() {
  return {kCommandLine, fs::current_path(), ++layers_};
}

void Document::replace_strategies(const std::string& list) {
  const std::vector<std::string> items = split(list, ',');
  if (items.empty()) refuse("--strategy: got nothing, expected a list of strategies, or none");
  std::vector<std::string> kept;
  for (const std::string& item : list == "none" ? std::vector<std::string>() : items) {
    const size_t equals = item.find('=');
    const std::string section = "strategy." + item.substr(0, equals);
    if (std::ranges::count(kept, section) > 0) refuse("--strategy: {} is listed twice", section);
    kept.push_back(section);
    open_section(section, next_command_line_origin());
    if (equals != std::string::npos) apply_override(section + ".size" + item.substr(equals));
  }
  std::erase_if(sections_, [&](const auto& section) {
    return section.first.starts_with("strategy.") && std::ranges::count(kept, section.first) == 0;
  });
}

void Document::apply_override(const std::string& assignment) {
  const size_t equals = assignment.find('=');
  std::vector<std::string> parts = key_parts(std::string_view(assignment).substr(0, equals));
  if (parts.size() > 1 && has_subsections(parts[0])) {
    parts[0] += "." + parts[1];
    parts.erase(parts.begin() + 1);
  }
  if (equals == std::string::npos || parts.size() < 2) {
    refuse("command line: got \"{}\", expected SECTION.KEY=VALUE, such as train.steps=10",
           assignment);
  }
  const std::string text = assignment.substr(equals + 1);
  Entry entry{parse_value(text).value_or(Value{text}), next_command_line_origin(), text};
  if (parts.size() > 2) {  // one entry of a table
    Value::Table table;
    const auto& entries = open_section(parts[0], entry.origin).entries;
    if (const auto before = entries.find(parts[1]); before != entries.end()) {
      if (const auto* held = before->second.value.get_if<Value::Table>()) table = *held;
    }
    table.set(fmt::format("{}", fmt::join(parts.begin() + 2, parts.end(), ".")), entry.value);
    entry = {{std::move(table)}, entry.origin};
  }
  set(parts[0], parts[1], std::move(entry));
}

bool has_subsections(std::string_view name) {
  return name == "strategy" || name == "mix" || name == "logger";
}

fs::path resolve_path(const fs::path& folder, const std::string& text) {
  if (is_url(text)) return plain_url(text);
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? fs::path(home) / text.substr(2)
                                                   : folder / text;
}

std::optional<Value> parse_value(const std::string& text) {
  try {
    const toml::table table = parse_toml("value = " + text);
    if (table.size() != 1) return std::nullopt;
    return convert(*table.get("value"));
  } catch (const LimitExceeded&) {
    return std::nullopt;
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

}  // namespace runtime
