// Arguments that the real GPU operators reject.
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/ones.h>

#include "device/device.h"
#include "trial.h"

namespace runtime::sim {
namespace {

constexpr c10::ScalarType kBf16 = at::kBFloat16, kE4M3 = at::kFloat8_e4m3fn;

// `Arguments` starts as a call that passes, and `plant` spoils it.
template <typename Arguments>
void check_rejected(const std::string& part, const std::function<void(Arguments&)>& plant,
                    Setting setting = {}) {
  const auto body = [&](const Trial& t) {
    Arguments arguments;
    if (t.is_planted) plant(arguments);
    arguments.call();
  };
  check_caught({"[rejected arguments]", Arguments::kName, part}, body, setting);
}

struct Flash {
  static constexpr const char* kName = "`_flash_attention_";
  at::Tensor query = ones({5, 4, 8}, kBf16), key = ones({5, 2, 8}, kBf16);
  at::Tensor starts = to_device(host_tensor(std::vector<int64_t>{0, 2, 5}).to(at::kInt));
  int64_t longest = 3;
  bool transposes_log_sums = false;

  void call() const {
    const auto [output, log_sums, state, unused, mask] = at::_flash_attention_forward(
        query, key, key, starts, starts, longest, longest, 0, false, false);
    at::_flash_attention_backward(output, query, key, key, output,
                                  transposes_log_sums ? log_sums.t() : log_sums, starts, starts,
                                  longest, longest, 0, false, state, unused);
  }
};

TEST_CASE("simulator: flash attention rejects what the real one does") {
  const auto check = [](const char* part, void (*plant)(Flash&)) {
    check_rejected<Flash>(part, plant);
  };
  check("expected BFloat16 or Half", [](Flash& f) { f.query = f.query.to(at::kFloat); });
  check("got `key` of Half", [](Flash& f) { f.key = f.key.to(at::kHalf); });
  check("got heads of 12", [](Flash& f) { f.query = ones({5, 4, 12}, kBf16); });
  check("got heads of 264", [](Flash& f) { f.query = ones({5, 4, 264}, kBf16); });
  check("divide the query heads", [](Flash& f) { f.key = ones({5, 3, 8}, kBf16); });
  check("expected dense heads", [](Flash& f) { f.key = ones({5, 8, 2}, kBf16).transpose(1, 2); });
  check("and offset 4", [](Flash& f) { f.key = ones({5, 2, 16}, kBf16).narrow(2, 4, 8); });
  check("expected dense int32", [](Flash& f) { f.starts = f.starts.to(at::kLong); });
  check("to the 6 rows", [](Flash& f) { f.query = ones({6, 4, 8}, kBf16); });
  check("a segment has 3 rows", [](Flash& f) { f.longest = 2; });
  check("got `logsumexp` of Float[5, 4]", [](Flash& f) { f.transposes_log_sums = true; });
  check_caught({"needs compute capability 8.0"},
               [](const Trial& t) {
                 if (t.is_planted) Flash().call();
               },
               {.capability = "7.5"});
}

struct Addmm {
  static constexpr const char* kName = "`addmm.dtype_out`";
  at::Tensor left = ones({3, 4}, kBf16), right = ones({4, 5}, kBf16);
  at::Tensor self = ones({3, 5}), out = self;
  c10::ScalarType type = at::kFloat;

  void call() { at::addmm_out(out, self, left, right, type); }
};

TEST_CASE("simulator: addmm with an fp32 result rejects what the real one does") {
  const auto check = [](const char* part, void (*plant)(Addmm&)) {
    check_rejected<Addmm>(part, plant);
  };
  check("matrices of BFloat16 and Float", [](Addmm& a) { a.right = ones({4, 5}); });
  check("got [3, 4] and [5, 5]", [](Addmm& a) { a.right = ones({5, 5}, kBf16); });
  check("got out_dtype Half", [](Addmm& a) { a.type = at::kHalf; });
  check("got `out` of BFloat16", [](Addmm& a) { a.out = a.out.to(kBf16); });
  check("got `self` of Half", [](Addmm& a) { a.self = a.self.to(at::kHalf); });
}

struct ScaledMm {
  static constexpr const char* kName = "`_scaled_mm`";
  at::Tensor left = ones({4, 256}, kE4M3), right = ones({16, 256}, kE4M3).t();
  at::Tensor left_scales = ones({}), right_scales = ones({}), bias = ones({16}, kBf16);
  c10::ScalarType type = kBf16;

  void call() const { at::_scaled_mm(left, right, left_scales, right_scales, bias, {}, type); }
  void scale_by_128() {
    left_scales = ones({2, left.size(0)}).t();
    right_scales = ones({2, 16});
  }
};

TEST_CASE("simulator: _scaled_mm rejects what the real one does") {
  const auto check = [](const char* part, void (*plant)(ScaledMm&), Setting setting = {}) {
    check_rejected<ScaledMm>(part, plant, setting);
  };
  check("multiples of 16", [](ScaledMm& m) { m.right = ones({9, 256}, kE4M3).t(); });
  check("a column-major matrix", [](ScaledMm& m) { m.right = m.right.contiguous(); });
  check("at most one is E5M2", [](ScaledMm& m) {
    m.left = m.left.to(at::kFloat8_e5m2);
    m.right = m.right.to(at::kFloat8_e5m2);
  });
  check("for a result of Float", [](ScaledMm& m) { m.type = at::kFloat; });
  check("got a bias of", [](ScaledMm& m) { m.bias = ones({17}, kBf16).narrow(0, 1, 16); });
  check("scales Float[4, 2] of strides [2, 1]", [](ScaledMm& m) {
    m.scale_by_128();
    m.left_scales = m.left_scales.contiguous();
  });
  check("need compute capability 9.0", [](ScaledMm& m) { m.scale_by_128(); },
        {.capability = "10.0"});
  check("need compute capability 10.0", [](ScaledMm& m) {
    m.left_scales = m.right_scales = ones({128 * 8}, at::kByte).view(at::kFloat8_e8m0fnu);
  });
  check_caught({"[mixed devices]", "as `scale_a`"}, [](const Trial& t) {
    ScaledMm m;
    if (t.is_planted) m.left_scales = at::ones({});
    m.call();
  });
}

}  // namespace
}  // namespace runtime::sim
