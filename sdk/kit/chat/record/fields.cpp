#include "fields.h"

namespace rt::chat {

bool is_blank(const Data& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

const Data* value_of(const Data& object, Keys keys) {
  const Data* found = nullptr;
  const char* found_key = nullptr;
  for (const char* key : keys) {
    if (!object.contains(key) || object.at(key).is_null()) continue;
    const Data& value = object.at(key);
    if (found == nullptr || is_blank(*found)) {
      found = &value;
      found_key = key;
    } else if (!is_blank(value) && value != *found && value != Data::array({*found})) {
      rt::refuse("it has both \"", found_key, "\" and \"", key, "\", which differ; keep one");
    }
  }
  return found;
}

const Data* filled(const Data& object, Keys keys) {
  const Data* value = value_of(object, keys);
  return value == nullptr || is_blank(*value) ? nullptr : value;
}

std::string text_in(const Data* value, const char* what) {
  if (value == nullptr || !value->is_string())
    rt::refuse(what, " is ", value == nullptr ? "missing" : value->type_name(),
               ", expected a string");
  return *value;
}

void refuse_any(const Data& object, Keys keys) {
  for (const char* key : keys) {
    if (filled(object, {key}) != nullptr)
      rt::refuse("it has \"", key, "\", which is not supported; remove it");
  }
}

std::string excerpt(const Data& value) {
  return tokenizers::to_valid_utf8(
      value.dump(-1, ' ', false, Data::error_handler_t::replace).substr(0, 40));
}

std::optional<Mark> training_mark(const Data& object) {
  refuse_any(object, {"train_detail"});
  std::optional<Mark> mark;
  for (const char* key :
       {"weight", "loss", "loss_scale", "loss_weight", "loss_mask", "step_loss_mask", "train",
        "training", "trainable", "masked", "label", "kto_tag"}) {
    const Data* value = filled(object, {key});
    const std::string_view name = key;
    if (value == nullptr) continue;
    if (name == "label" && !value->is_boolean()) {
      if (*value != 0 && *value != "false") continue;  // a class label or a note
      rt::refuse("it has \"label\": ", *value,
                 ", which may be a class or mark an unwanted answer; ",
                 "write false to leave the answer out, or rename the key");
    }
    if (!value->is_boolean() && *value != 0 && *value != 1) {
      rt::refuse("it has \"", key, "\": ", excerpt(*value),
                 ", expected true, false, 1 or 0: an answer is trained on entirely or not at all");
    }
    const bool is_set = *value == true || *value == 1;
    if (!mark || mark->is_trained) mark = {key, is_set != (name == "masked")};
  }
  return mark;
}

}  // namespace rt::chat
