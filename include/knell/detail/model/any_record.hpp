// A deadline record or an offer record, with what the worker asks of either. Everything here is pure.
#pragma once

#include <cstddef>
#include <utility>
#include <variant>

#include <knell/clock.hpp>
#include <knell/detail/model/deadline_record.hpp>
#include <knell/detail/model/offer_record.hpp>
#include <knell/detail/model/outbox.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class any_record {
 public:
  any_record(deadline_record record) noexcept : record_(std::move(record)) {}
  any_record(offer_record record) noexcept : record_(std::move(record)) {}

  // A topic holds one kind only, so its ledger or offers knows which.
  template <class Record>
  Record& as() {
    return std::get<Record>(record_);
  }

  // Calls `use` with the record as its own type.
  template <class Use>
  decltype(auto) visit(Use use) {
    auto* const deadline = std::get_if<deadline_record>(&record_);
    return deadline != nullptr ? use(*deadline) : use(std::get<offer_record>(record_));
  }

  template <class Use>
  [[nodiscard]] decltype(auto) visit(Use use) const {
    const auto* const deadline = std::get_if<deadline_record>(&record_);
    return deadline != nullptr ? use(*deadline) : use(std::get<offer_record>(record_));
  }

  outbox& owed() {
    return visit([](auto& record) -> outbox& { return record.owed; });
  }

  [[nodiscard]] const outbox& owed() const {
    return visit([](const auto& record) -> const outbox& { return record.owed; });
  }

  // Records an expiry that has come. Anybody may.
  void lapse(const transition_context& here) {
    visit([&](auto& record) { record.lapse(here); });
  }

  // As lapse(), with what else a worker does before it runs tasks.
  void tend(const transition_context& here) {
    visit([&](auto& record) { record.tend(here); });
  }

  // An operator has dropped a parked task.
  void abandon(trigger on, const transition_context& here) {
    visit([&](auto& record) { record.abandon(on, here); });
  }

  // Makes due what waits for a retry. Returns whether there was any.
  bool hurry(time_point now) {
    return visit([&](auto& record) { return record.hurry(now); });
  }

  // When tend() next has something to do.
  [[nodiscard]] time_point next_lapse() const {
    return visit([](const auto& record) { return record.next_lapse(); });
  }

  // When its current deadline runs out.
  [[nodiscard]] time_point expiry() const {
    return visit([](const auto& record) { return record.expiry(); });
  }

  // How many expiries it has had.
  [[nodiscard]] std::size_t lapses() const {
    return visit([](const auto& record) { return record.lapses(); });
  }

  [[nodiscard]] bool is_final() const {
    return visit([](const auto& record) { return record.is_final(); });
  }

  [[nodiscard]] bool wants_reminders() const {
    return visit([](const auto& record) { return record.wants_reminders(); });
  }

  friend bool operator==(const any_record&, const any_record&) = default;

 private:
  std::variant<deadline_record, offer_record> record_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
