#include "components/component.h"

#include <ranges>

namespace components {

Side Side::heads(int64_t count, int64_t head_size) {
  Side side(count * head_size);
  side.segments = {{0, "heads", side.size, head_size}};
  return side;
}

Side Side::mlp(int64_t size) {
  Side side(size);
  side.segments = {{0, "mlp", size, 1}};
  return side;
}

Side Side::operator+(const Side& other) const {
  Side both(size + other.size);
  both.segments = segments;
  both.segments.insert(both.segments.end(), other.segments.begin(), other.segments.end());
  return both;
}

rt::Parameter Component::add(const std::string& name, const rt::Shape& shape, const rt::Init& init,
                             const std::vector<rt_segment>& segments) {
  const rt::Parameter original = original_ != nullptr ? original_->find(name) : rt::Parameter();
  rt::ParameterSpec spec{.name = name_ + "." + name,
                         .shape = shape,
                         .init = original ? rt::Init::copy_of(original) : init,
                         .segments = segments,
                         .flags = flags_,
                         .export_names = {name}};
  if (adjust) adjust(name, spec);
  return parameters_[name] = added_.emplace_back(model_.add_parameter(spec));
}

rt::Linear Component::linear(const std::string& name, const Side& in, const Side& out,
                             bool has_bias, std::optional<double> deviation) {
  const rt::Init uniform = rt::Init::uniform(1 / std::sqrt(in.size)), zero = rt::Init::constant(0);
  const rt::Init start = !deviation       ? uniform
                         : *deviation > 0 ? rt::Init::normal(*deviation)
                                          : zero;
  std::vector<rt_segment> segments = out.segments;
  for (rt_segment segment : in.segments) {
    segment.dimension = 1;
    segments.push_back(segment);
  }
  return {add(name + ".weight", {out.size, in.size}, start, segments),
          has_bias ? add(name + ".bias", {out.size}, deviation ? zero : uniform, out.segments)
                   : rt::Parameter()};
}

rt::Norm Component::norm(const std::string& name, int32_t kind, int64_t width, double eps) {
  return {
      add(name + ".weight", {width}, rt::Init::constant(1)),
      kind == RT_NORM_LAYER ? add(name + ".bias", {width}, rt::Init::constant(0)) : rt::Parameter(),
      eps, kind};
}

rt::Parameter Component::find(const std::string& name) const {
  const auto found = parameters_.find(name);
  return found != parameters_.end() ? found->second : rt::Parameter();
}

void Component::start_from(const char* key, const std::optional<std::string>& path) const {
  const auto all = std::views::values(parameters_);
  model_.add_source({name_, key, path, {all.begin(), all.end()}});
}

}  // namespace components
