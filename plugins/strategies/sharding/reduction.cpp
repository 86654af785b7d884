#include "sharding/reduction.h"

namespace sharding {

Reduction::Reduction(rt::Group group, rt::Tensor flat, bool scatter, rt_dtype reduce_dtype,
                     Buffer::Source staging)
    : group_(group),
      flat_(std::move(flat)),
      result_(scatter ? local_slice(flat_, group) : flat_),
      scatter_(scatter) {
  if (group.size() > 1 && reduce_dtype != flat_.dtype())
    staging_ = Buffer(flat_.numel(), reduce_dtype, std::move(staging));
}

void Reduction::start(const rt::Tensor& target) {
  started_ = true;
  target_ = target ? target : result_;
  if (staging_) {
    staging_.hold();
    rt::copy_(staging_.tensor(), flat_);
  }
  const rt::Tensor& sent = staging_ ? staging_.tensor() : flat_;
  if (scatter_) {
    work_ = group_.reduce_scatter(staging_ ? local_slice(sent, group_) : target_, sent);
  } else if (group_.size() > 1) {
    work_ = group_.all_reduce(sent);
  }
}

bool Reduction::finish() {
  if (!std::exchange(started_, false)) return false;
  work_.wait();
  if (staging_) {
    rt::copy_(target_, scatter_ ? local_slice(staging_.tensor(), group_) : staging_.tensor());
    staging_.release();
  }
  return true;
}

}  // namespace sharding
