// The least that firing in exact order can cost. It is no timer library: it has no reschedule, no id that is
// safe to reuse and no bound on a step, and it is right only if all is due at the next run().
#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "timers/workloads.hpp"

namespace timers {
namespace {

class bare_arrays {
 public:
  bare_arrays(std::size_t orders, tally& expired)
      : expired_(expired), ids_(orders), values_(orders), live_((orders + 63) / 64) {}

  void schedule(order which, delay after) {
    const auto due = static_cast<std::uint64_t>(std::chrono::nanoseconds(after).count());
    buckets_[((due >> bucket_shift) - first_bucket) % buckets_.size()].push_back({due, count_});
    values_[count_] = which;
    live_[count_ / 64] |= std::uint64_t{1} << (count_ % 64);
    ids_[which] = count_++;
  }

  void cancel(order which) { live_[ids_[which] / 64] &= ~(std::uint64_t{1} << (ids_[which] % 64)); }
  void reschedule(order /*which*/, delay /*after*/) {}

  void run() {
    for (std::vector<entry>& bucket : buckets_) {
      if (bucket.empty()) continue;
      drop_cancelled(bucket);
      sort(bucket);
      for (const entry& each : sorted_) expired_.add(values_[each.index]);
      bucket.clear();
    }
    count_ = 0;
  }

 private:
  struct entry {
    std::uint64_t due;
    std::uint64_t index;
  };

  static constexpr unsigned bucket_shift = 32;  // 15 minutes are 210 buckets
  static constexpr std::uint64_t first_bucket = std::chrono::nanoseconds(timeout / 2).count() >> bucket_shift;
  static constexpr unsigned digit_bits = 13;

  static std::size_t digit(const entry& of) {
    return (of.due >> (bucket_shift - digit_bits)) % (1U << digit_bits);
  }

  void drop_cancelled(std::vector<entry>& bucket) const {
    std::size_t kept = 0;
    for (const entry each : bucket) {
      bucket[kept] = each;
      kept += (live_[each.index / 64] >> (each.index % 64)) & 1U;
    }
    bucket.resize(kept);
  }

  void sort(const std::vector<entry>& bucket) {
    starts_.fill(0);
    for (const entry& each : bucket) {
      ++starts_[digit(each)];
      __builtin_prefetch(&values_[each.index]);
    }
    std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), std::uint32_t{0});
    sorted_.resize(bucket.size());
    for (const entry& each : bucket) sorted_[starts_[digit(each)]++] = each;
    for (std::size_t i = 1; i < sorted_.size(); ++i) {
      for (std::size_t at = i; at > 0 && sorted_[at - 1].due > sorted_[at].due; --at)
        std::swap(sorted_[at - 1], sorted_[at]);
    }
  }

  tally& expired_;
  std::array<std::vector<entry>, 256> buckets_;
  std::array<std::uint32_t, 1U << digit_bits> starts_{};
  std::vector<entry> sorted_;
  std::vector<std::uint64_t> ids_;
  std::vector<std::uint64_t> values_;
  std::vector<std::uint64_t> live_;
  std::uint64_t count_ = 0;
};

}  // namespace
}  // namespace timers

void suite::add_floor(const scale& size) {
  add("life/floor", repeat::as_asked,
      [&size] { return timers::life<timers::bare_arrays>(timers::crowd(size.pending)); });
}
