// A model that mixes its rows on request, in ways that are wrong on split rows and in some that are
// right.
#include <runtime/function.hpp>
#include <runtime/model.hpp>

namespace {

using rt::Init;
using rt::Shape;
using rt::Tensor;

constexpr int64_t kVocabulary = 33, kWidth = 6;

// Adds to each row the one before it, on raw memory.
class AddPrevious : public rt::Function {
 public:
  rt::Tensors forward(const rt::Tensors& inputs) override {
    const Tensor y = rt::op<"clone">()(rt::contiguous(inputs[0]));
    const rt::RawTensor raw(y);
    for (int64_t i = y.numel() - 1; i >= kWidth; --i)
      raw.data<float>()[i] += raw.data<float>()[i - kWidth];
    return {y};
  }
  rt::Tensors backward(const rt::Tensors& gradients) override { return gradients; }
};

class Mixer : public rt::Model {
 public:
  static constexpr const char* name = "mixer";
  static constexpr const char* summary = "A model for tests";
  static std::vector<rt::Option> options() {
    return {rt::Option::string("how", "What is done to the rows").required()};
  }

  Mixer(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint), how_(options.get<std::string>("how")) {
    const rt::Field ids = add_field({"input_ids", RT_INT64, {{"length", 16}}, kVocabulary});
    labels_ = add_field({"labels", RT_INT64, {{"length", 16}}, kVocabulary, RT_FIELD_LABELS});
    const rt::Term loss = add_term("tokens", RT_TERM_CROSS_ENTROPY);
    const rt::Parameter table = add_parameter(
        {"table", {kVocabulary, kWidth}, Init::normal(1), {{0, "vocab", kVocabulary, 1}}});
    // It starts at zero, so the first step's loss cannot show what the branch does.
    const rt::Parameter gate = add_parameter({"gate", {kWidth}, Init::constant(0)});
    add_unit({"mix", {table, gate}, {}, {"x"}}, [=, this](const rt::Pass& pass) {
      const rt::Stream rows = pass.stream("tokens", pass[ids].sizes());
      const Tensor x = rt::embedding(rows, pass[ids].tensor(), table);
      if (how_.starts_with("ends")) score_ends(pass, loss, pass[ids].sizes(), rows, x);
      pass.write("x", x + branch(pass, rows, x) * pass[gate]);
    });
    add_unit({"head", {table}, {"x"}}, [=, this](const rt::Pass& pass) {
      const rt::Stream rows = pass.stream("tokens", pass[ids].sizes());
      pass.add_loss(
          loss, rows,
          rt::linear_cross_entropy(rows, pass.read("x"), {table}, pass[labels_].tensor()));
    });
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const std::span labels = rt::elements<int64_t>(sample[labels_]);
    return {std::ssize(labels),
            {std::ssize(labels) - std::ranges::count(labels, RT_IGNORED_LABEL)}};
  }

 private:
  // A loss on each sample's last row, which is a selection from a selection.
  void score_ends(const rt::Pass& pass, rt::Term loss, const std::vector<int64_t>& lengths,
                  const rt::Stream& rows, const Tensor& x) const {
    std::vector<uint8_t> is_later, is_end;
    for (const int64_t length : lengths) {
      for (int64_t position = 0; position < length; ++position) {
        is_later.push_back(position > 0 ? 1 : 0);
        if (position > 0) is_end.push_back(position == length - 1 ? 1 : 0);
      }
    }
    const rt::Stream later = rows.select("later", is_later), ends = later.select("ends", is_end);
    const Tensor y = ends.filter(later.filter(x));
    const Tensor other = how_ == "ends_mean" ? rt::op<"mean.dim">()(y, Shape{0}) : y;
    pass.add_loss(loss, ends, rt::sum(y * other, 1));
  }

  Tensor branch(const rt::Pass& pass, const rt::Stream& rows, const Tensor& x) const {
    const Tensor columns = rt::permute(x, {1, 0});
    const int64_t count = x.size(0);
    if (how_ == "cumsum" || (how_ == "in_validation" && !pass.training()))
      return rt::op<"cumsum">()(x, 0);
    if (how_ == "mean") return rt::op<"mean.dim">()(x, Shape{0}) * 0.01;
    if (how_ == "softmax") return rt::permute(rt::op<"softmax.int">()(columns, 1), {1, 0});
    if (how_ == "flip") return rt::op<"flip">()(x, Shape{0});
    if (how_ == "roll")
      return rt::reshape(rt::op<"roll">()(rt::reshape(x, {-1}), Shape{kWidth}), x.shape());
    if (how_ == "matmul") return rt::op<"mm">()(x, rt::op<"mm">()(columns, x));
    if (how_ == "conv") {
      const Tensor taps = rt::zeros({kWidth, kWidth, 3}, x.dtype()) + 0.1;
      return rt::permute(rt::op<"conv1d">()(columns, taps, rt::None(), Shape{1}, Shape{1}), {1, 0});
    }
    if (how_ == "kernel") return rt::apply(std::make_unique<AddPrevious>(), {x}, 1)[0];
    if (how_ == "position") return rt::reshape(rt::arange(count, x.dtype()), {count, 1});
    if (how_ == "view") return rt::reshape(x, {rows.info().whole_rows, kWidth});
    if (how_ == "gathered") return rows.take(rt::op<"cumsum">()(rows.whole(x), 0));
    return rt::permute(rt::op<"cumsum">()(columns, 0), {1, 0});  // within each row
  }

  std::string how_;
  rt::Field labels_;
};

}  // namespace

RT_MODEL_PLUGIN(Mixer)
