#include "labels.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "protein_files/readers.h"

namespace proteins {
namespace {

using Names = std::vector<std::string>;
using tables::shown;

constexpr size_t kMaxClasses = 1 << 16;
constexpr int kMaxWarnings = 5;

bool is_integer(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

// pandas and spreadsheets write the class 1 as 1.0 or 1,00.
std::string without_zero_decimals(const std::string& label) {
  const size_t mark = label.find_last_not_of('0');
  const bool has_them = mark != std::string::npos && mark + 1 < label.size() &&
                        (label[mark] == '.' || label[mark] == ',') &&
                        is_integer(label.substr(0, mark));
  return has_them ? label.substr(0, mark) : label;
}

// A cell has a list, labels with separators between them, or one character for each residue.
Names residue_labels(const tables::TextCell& cell, int64_t residues) {
  if (cell.items) return *cell.items;
  std::string text = cell.text;
  const bool is_list = text.size() > 1 && text.starts_with('[') && text.ends_with(']');
  const std::string_view separators = is_list ? " ,;[]'\"\r\n" : " ,;";
  Names labels;
  if (!is_list && residues > 1 && text.find_first_of(separators) == std::string::npos) {
    for (const char letter : text) labels.emplace_back(1, letter);
    return labels;
  }
  std::ranges::replace_if(
      text, [&](char byte) { return separators.find(byte) != std::string::npos; }, ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

void check_is_given(const tables::Sheet& sheet, const std::string& name, const std::string& cell) {
  if (!tables::is_missing(cell)) return;
  rt::refuse(sheet.where(), ": its ", name, " is missing",
             cell.empty() ? "" : " (" + shown(cell) + ")", "; fill it in, or remove the row");
}

struct Uses {
  std::string first_row;
  int64_t count = 0;
};

std::map<std::string, Uses> classes_in(const rt::Options& options,
                                       const std::vector<rt::files::Path>& sources,
                                       LabelKind kind) {
  const auto unlabelled = options.get<Names>("unlabelled");
  std::map<std::string, Uses> rows;
  int64_t count = 0;
  for (const rt::files::Path& path : sources) {
    for (tables::Sheet sheet(path, labelled_columns(options, kind)); sheet.next();) {
      const Protein protein = protein_in(sheet);
      const int64_t residues = std::ssize(protein.residues);
      if (!protein.damage.empty() || tables::is_missing(sheet.cell(1).text)) continue;
      const Names labels = kind == LabelKind::kClass ? Names{sheet.cell(1).text}
                                                     : residue_labels(sheet.cell(1), residues);
      if (kind == LabelKind::kResidueClasses && std::ssize(labels) != residues) continue;
      for (const std::string& written : labels) {
        ++count;
        const std::string label = without_zero_decimals(written);
        if (tables::is_missing(label) ||
            (kind == LabelKind::kResidueClasses && std::ranges::count(unlabelled, label) > 0))
          continue;
        if (rows[label].count++ > 0) continue;
        if (!tables::is_line_of_text(label))
          rt::refuse(sheet.where(), ": its label ", shown(label),
                     " is not one line of UTF-8; save the table as UTF-8");
        rows[label].first_row = sheet.where();
        if (rows.size() > kMaxClasses)
          rt::refuse(sheet.where(), ": there are over ", kMaxClasses,
                     " classes; for numbers, set model.task=sequence_regression");
      }
    }
  }
  if (rows.size() >= 20 && 2 * std::ssize(rows) > count) {
    options.refuse("label_column", "the ", count, " labels make ", rows.size(),
                   " classes; for numbers, set model.task=sequence_regression, or else list the "
                   "classes in model.labels");
  }
  return rows;
}

}  // namespace

std::vector<tables::Choice> labelled_columns(const rt::Options& options, LabelKind kind) {
  std::vector<tables::Choice> columns{{"column", {options.get<std::string>("column")}}};
  const auto given = options.find<Names>("label_column");
  if (!given) columns.push_back({"label_column", {"label", "labels", "target"}});
  for (const std::string& name : given.value_or(Names()))
    columns.push_back({"label_column", {name}});
  if (columns.size() == 1 || (columns.size() > 2 && kind != LabelKind::kNumbers))
    options.refuse("label_column", "got ", columns.size() - 1,
                   " columns, expected one, or several for regression");
  return columns;
}

std::string label_names_in(const rt::Options& options, const std::vector<rt::files::Path>& sources,
                           LabelKind kind) {
  std::string lines;
  if (kind == LabelKind::kNumbers) {
    for (const std::string& name : options.find<Names>("label_column").value_or(Names{"label"}))
      lines += name + '\n';
    return lines;
  }
  const std::map<std::string, Uses> rows = classes_in(options, sources, kind);
  std::map<std::string, std::string> spellings;
  int rare = 0;
  for (const auto& [label, uses] : rows) {
    const std::string word = label.substr(0, label.find_last_not_of('.') + 1);
    const auto [first, is_new] = spellings.try_emplace(rt::files::lower_case(word), label);
    // Letter case often tells the classes of residues apart.
    if (!is_new && kind == LabelKind::kClass) {
      rt::refuse(uses.first_row, " has the label ", shown(label), ", and ",
                 rows.at(first->second).first_row, " has ", shown(first->second),
                 ", which differs only in letter case or a final period; correct it, or list the "
                 "classes in model.labels");
    }
    if (uses.count == 1 && ++rare <= kMaxWarnings)
      rt::warn(uses.first_row, ": no other row has the class ", shown(label), "; is it misspelt?");
    lines += label + '\n';
  }
  return lines;
}

LabelReader::LabelReader(LabelKind kind, Names names, Names unlabelled)
    : kind_(kind),
      names_(std::move(names)),
      unlabelled_(std::move(unlabelled)),
      numbers_(names_.size()) {
  for (int64_t number = 0; const std::string& name : names_) classes_[name] = number++;
  std::map<std::string, int64_t> spellings;
  for (const std::string& name : names_) ++spellings[rt::files::lower_case(name)];
  const bool has_numbers = std::ranges::any_of(names_, is_integer);
  for (int64_t number = 0; number < std::ssize(names_); ++number) {
    const std::string lower = rt::files::lower_case(names_[number]);
    if (kind == LabelKind::kClass && spellings[lower] == 1) classes_.try_emplace(lower, number);
    if (!has_numbers) classes_[std::to_string(number)] = number;
  }
}

float LabelReader::class_of(const std::string& label, const tables::Sheet& sheet) const {
  const std::string plain = without_zero_decimals(label);
  if (kind_ == LabelKind::kResidueClasses && std::ranges::count(unlabelled_, plain) > 0)
    return RT_IGNORED_LABEL;
  auto found = classes_.find(label);
  if (found == classes_.end()) found = classes_.find(plain);
  if (found == classes_.end() && kind_ == LabelKind::kClass)
    found = classes_.find(rt::files::lower_case(label));
  if (found != classes_.end()) return static_cast<float>(found->second);
  check_is_given(sheet, "label", label);
  rt::refuse(sheet.where(), ": its label is ", shown(label), ", expected one of the model's ",
             names_.size(), " classes: ", tables::listed(names_, ", "),
             "; correct it, or list all classes in model.labels");
}

size_t LabelReader::column_of(size_t target, const tables::Sheet& sheet) const {
  const auto find = [&](const std::string& name) {
    size_t column = 1;
    while (column <= names_.size() &&
           rt::files::lower_case(sheet.name(column)) != rt::files::lower_case(name))
      ++column;
    return column;
  };
  const bool are_named = std::ranges::all_of(
      names_, [&](const std::string& name) { return find(name) <= names_.size(); });
  return are_named ? find(names_[target]) : target + 1;
}

std::vector<float> LabelReader::read(const tables::Sheet& sheet, int64_t residues) {
  std::vector<float> labels;
  const auto refuse_missing = [&](size_t column) {
    check_is_given(sheet, shown(sheet.name(column)), sheet.cell(column).text);
  };
  if (kind_ == LabelKind::kClass) return {class_of(sheet.cell(1).text, sheet)};
  if (kind_ == LabelKind::kNumbers) {
    while (columns_.size() < names_.size()) columns_.push_back(column_of(columns_.size(), sheet));
    for (const size_t column : columns_) {
      refuse_missing(column);
      labels.push_back(numbers_[column - 1].parse(sheet, column));
    }
    return labels;
  }
  refuse_missing(1);
  const Names written = residue_labels(sheet.cell(1), residues);
  if (std::ssize(written) != residues) {
    rt::refuse(
        sheet.where(), ": it has ", written.size(), " labels for ", residues,
        " residues; give one character for each residue, or labels with spaces between them");
  }
  for (const std::string& label : written) labels.push_back(class_of(label, sheet));
  return labels;
}

void LabelReader::finish(const tables::Sheet& sheet) const {
  for (const size_t column : columns_) numbers_[column - 1].finish(sheet, column);
}

}  // namespace proteins
