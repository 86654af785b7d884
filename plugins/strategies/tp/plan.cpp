#include "plan.h"

#include <fnmatch.h>

#include <runtime/experts.hpp>

#include <algorithm>
#include <map>

namespace tp {
namespace {

using Parameters = std::vector<const rt_parameter*>;

std::span<const rt_segment> segments_of(const rt_parameter& parameter) {
  return {parameter.segments, static_cast<size_t>(parameter.segment_count)};
}

bool is_named(const rt_segment& segment, std::string_view name) {
  return segment.name == name;
}

// Returns the style that the model proposes for a parameter without segments, or "".
std::string default_style(const rt::Blueprint& model, const rt_parameter& parameter) {
  const std::string property = rt::text("tensor_parallel.", parameter.name);
  const std::optional<std::string> style = model.property(property.c_str());
  if (!style || parameter.segment_count > 0) return "";
  if (style != "column" && style != "row")
    rt::fail("the model's property ", property, " is \"", *style, "\", expected column or row");
  return *style;
}

// Returns each parameter's style. The user's plan overrides the model's default, and the longest
// matching pattern wins.
std::vector<std::string> requested_styles(const rt::Options& options, const rt::Blueprint& model) {
  const Parameters parameters = model.parameters();
  rt::Table<std::string> plan = options.get<rt::Table<std::string>>("plan");
  std::ranges::sort(plan, {},
                    [](const auto& entry) { return std::pair(entry.first.size(), entry.first); });
  std::vector<std::string> styles;
  for (const rt_parameter* parameter : parameters)
    styles.push_back(default_style(model, *parameter));
  for (const auto& [pattern, style] : plan) {
    bool matched = false;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (fnmatch(pattern.c_str(), parameters[i]->name, 0) != 0) continue;
      styles[i] = style;
      matched = matched || style == "replicate" || parameters[i]->ndim == 2 ||
                parameters[i]->segment_count > 0;
    }
    if (!matched) {
      options.refuse("plan", "\"", pattern,
                     "\" matches no parameter that it could apply to. A pattern must match a whole "
                     "name, such as \"",
                     parameters.back()->name, "\", with * for any part");
    }
  }
  return styles;
}

Split choose(const rt::Options& options, const rt_parameter& parameter, const std::string& style) {
  const std::span segments = segments_of(parameter);
  const int32_t asked = style == "column" ? kColumn : style == "row" ? kRow : kWhole;
  if (rt::has_experts(parameter) && asked != kWhole)
    options.refuse("plan", parameter.name,
                   " holds experts, which are only split from each other; use the strategy ep");
  if (style == "replicate" || rt::has_experts(parameter)) return {};
  if (segments.empty())
    return {parameter.ndim == 2 ? asked : kWhole};  // a bias is added afterwards

  const int32_t dimension = segments.front().dimension;
  if (parameter.ndim > 2 || segments.back().dimension != dimension) {
    options.refuse(
        "plan", parameter.name,
        " is not a matrix or a bias with one dimension to split; set it to \"replicate\"");
  }
  // Other frameworks call an embedding that is split by vocabulary "row".
  if (asked != kWhole && asked != dimension && parameter.ndim == 2 &&
      !is_named(segments.front(), "vocab")) {
    options.refuse("plan", parameter.name, " cannot be split by ", style, ", since its ",
                   segments.front().name, " lie along the other dimension; use \"",
                   dimension == kColumn ? "column" : "row", "\" or \"replicate\"");
  }
  return {dimension, true,
          std::ranges::any_of(segments, [](const rt_segment& s) { return is_named(s, "heads"); })};
}

// Within a unit, one layer's split output is the next one's split input.
void check_units(const rt::Options& options, const rt::Blueprint& model,
                 const std::vector<Split>& splits) {
  const Parameters parameters = model.parameters();
  for (const rt_unit* unit : model.units()) {
    std::map<std::string, int32_t> first;  // by logical axis
    for (const int32_t index : std::span(unit->parameters, unit->parameter_count)) {
      for (const rt_segment& segment : segments_of(*parameters[index])) {
        const int32_t other = first.try_emplace(segment.name, index).first->second;
        if (splits[index].declared == splits[other].declared) continue;
        const auto [split, whole] =
            splits[index].declared ? std::pair(index, other) : std::pair(other, index);
        options.refuse("plan", "it leaves ", parameters[whole]->name, " whole, but splits ",
                       parameters[split]->name, ", and both have the segment \"", segment.name,
                       "\" of ", unit->name, "; replicate all such parameters, or none");
      }
    }
  }
}

std::vector<rt_segment> axis_of(const rt_parameter& parameter, const Split& split) {
  if (split.dimension == kWhole) return {};
  if (!split.declared) return {{split.dimension, "channels", parameter.shape[split.dimension], 1}};
  return {parameter.segments, parameter.segments + parameter.segment_count};
}

// Query heads must stay with their key head, so heads must divide evenly. Other segments need only
// one granule per rank.
bool can_split(const rt_segment& segment, int64_t size) {
  const int64_t granules = segment.size / segment.granule;
  return is_named(segment, "heads") ? granules % size == 0 : granules >= size;
}

void check_sizes(const rt::Options& options, const Parameters& parameters,
                 const std::vector<Split>& splits, int32_t size) {
  std::vector<std::pair<const char*, rt_segment>> all;
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (const rt_segment& segment : axis_of(*parameters[i], splits[i]))
      all.emplace_back(parameters[i]->name, segment);
  }
  const auto obstacle = [&](int64_t ways) {
    return std::ranges::find_if(all,
                                [&](const auto& entry) { return !can_split(entry.second, ways); });
  };
  if (obstacle(size) == all.end()) return;
  const auto& [name, segment] = *obstacle(size);
  std::string possible = "1";
  for (int64_t ways = 2; ways <= segment.size / segment.granule; ++ways) {
    if (obstacle(ways) == all.end()) possible += rt::text(", ", ways);
  }
  options.refuse("size", "the ", segment.size / segment.granule, " ", segment.name, " of ", name,
                 " do not divide among ", size, " ranks. These sizes would work: ", possible);
}

}  // namespace

std::vector<Split> plan_splits(const rt::Options& options, const rt::Blueprint& model, int32_t rank,
                               int32_t size) {
  const Parameters parameters = model.parameters();
  const std::vector<std::string> styles = requested_styles(options, model);
  std::vector<Split> splits;
  for (size_t i = 0; i < parameters.size(); ++i)
    splits.push_back(choose(options, *parameters[i], styles[i]));
  check_units(options, model, splits);
  check_sizes(options, parameters, splits, size);

  for (size_t i = 0; i < parameters.size(); ++i) {
    Split& split = splits[i];
    for (const rt_segment& segment : axis_of(*parameters[i], split)) {
      const auto boundary = [&](int64_t r) {
        return segment.size / segment.granule * r / size * segment.granule;
      };
      split.ranges.push_back(
          {split.whole_size + boundary(rank), boundary(rank + 1) - boundary(rank)});
      split.whole_size += segment.size;
    }
  }
  return splits;
}

}  // namespace tp
