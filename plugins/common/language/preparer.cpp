#include "language/preparer.h"

#include <format>
#include <iostream>

#include <runtime/kit/chat.hpp>

#include "keys/keys.h"

namespace language {
namespace {

// The data must not be able to send commands to the terminal.
std::string without_controls(std::string_view text) {
  std::string shown;
  for (const std::string& character : rt::tokenizers::characters(text)) {
    const auto last = static_cast<uint8_t>(character.back());
    const bool is_control = character.size() == 1
                                ? std::iscntrl(last) != 0 && last != '\n' && last != '\t'
                                : character.front() == '\xC2' && last < 0xA0;
    shown += is_control ? std::format("\\x{:02x}", last) : character;
  }
  return shown;
}

// A backslash sets text that only spells a special token apart from the token.
std::string as_text(const rt::tokenizers::Tokenizer& tokenizer, const rt::tokenizers::Ids& ids) {
  const std::string decoded = tokenizer.decode(ids, /*is_first=*/false);
  std::string text;
  for (const auto& [piece, id] : tokenizer.added().split_at_special(decoded))
    text += rt::text(id ? "\\" : "", piece);
  return text;
}

// Spells out special tokens, and counts those that repeat.
std::string spelled(const rt::tokenizers::Tokenizer& tokenizer, std::span<const int64_t> ids) {
  const auto is_special = [&](int64_t id) { return tokenizer.added().is_special(id); };
  std::string text;
  for (auto first = ids.begin(); first != ids.end();) {
    const bool is_text = !is_special(*first);
    const auto end = std::find_if(
        first, ids.end(), [&](int64_t id) { return is_text ? is_special(id) : id != *first; });
    text += is_text ? as_text(tokenizer, {first, end}) : tokenizer.token(*first);
    if (!is_text && end - first > 1) text += rt::text("×", end - first);
    first = end;
  }
  return without_controls(text);
}

}  // namespace

std::vector<rt::Option> Preparer::options() {
  std::vector<rt::Option> options = Writer::options();
  options.push_back(keys::size(
      "show", "Print this many samples with their supervised tokens marked, and write no files"));
  return options;
}

Preparer::Preparer(const Model& model, const rt::Options& options, const rt::Task& task)
    : Writer(options, task),
      model_(model),
      task_(task),
      shown_(options.find<int64_t>("show").value_or(0)) {
  task.load(model.unit_count() - 1, model.unit_count());
}

std::vector<Preparer::Fields> Preparer::prepare(const rt::Batch& batch) const {
  std::vector<Fields> samples;
  batch.run(model_.unit_count() - 1, [&](const rt::Pass& pass) {
    samples.resize(pass.sample_count());
    int32_t index = 0;
    for (const rt_field* field : model_.blueprint.fields()) {
      const std::vector<rt::Tensor> values = pass[rt::Field{index++}].by_sample();
      for (size_t i = 0; i < samples.size(); ++i) {
        if (values[i].numel() > 0 || (field->flags & RT_FIELD_OPTIONAL) == 0)
          samples[i][field->name] = values[i];
      }
    }
  });
  return samples;
}

void Preparer::show() const {
  const rt::chat::Processor processor(model_.blueprint);
  for (int64_t index = 0; index < std::min(shown_, task_.data_size()); ++index) {
    for (const Fields& fields : prepare(task_.read(index, 1))) {
      const rt::Tensor id_tensor = fields.at("input_ids").in_main_memory(),
                       label_tensor = fields.at("labels").in_main_memory();
      const std::span ids = rt::elements<int64_t>(id_tensor.array()),
                      labels = rt::elements<int64_t>(label_tensor.array());
      // Nothing predicts the first token.
      const auto is_supervised = [&](size_t i) { return i > 0 && labels[i] != RT_IGNORED_LABEL; };
      std::string text;
      size_t supervised = 0;
      for (size_t first = 0, end = 0; first < ids.size(); first = end) {
        while (end < ids.size() && is_supervised(end) == is_supervised(first)) ++end;
        const std::string run = spelled(processor.tokenizer, ids.subspan(first, end - first));
        text += is_supervised(first) ? "⟦" + run + "⟧" : run;
        supervised += is_supervised(first) ? end - first : 0;
      }
      std::cout << "--- sample " << index << ": " << ids.size() << " tokens, ⟦" << supervised
                << " supervised⟧\n"
                << text << '\n';
    }
  }
  std::cout.flush();
}

}  // namespace language
