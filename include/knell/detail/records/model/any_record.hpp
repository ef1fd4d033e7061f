// Holds either a deadline record or an offer record, and exposes the operations that the worker needs on
// both. Everything here is pure.
#pragma once

#include <cstddef>
#include <utility>
#include <variant>

#include <knell/clock.hpp>
#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/detail/records/model/offer_record.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/topic_rules.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class any_record {
 public:
  any_record(deadline_record record) noexcept : record_(std::move(record)) {}
  any_record(offer_record record) noexcept : record_(std::move(record)) {}

  // A topic holds only one kind of record, so its ledger or offers knows which type to ask for.
  template <class Record>
  Record& as() {
    return std::get<Record>(record_);
  }

  template <class Record>
  [[nodiscard]] const Record& as() const {
    return std::get<Record>(record_);
  }

  template <class Record>
  [[nodiscard]] const Record* as_if() const noexcept {
    return std::get_if<Record>(&record_);
  }

  // Calls `use` with the record as its concrete type.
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

  record_base& common() {
    return *visit([](record_base& record) { return &record; });
  }

  [[nodiscard]] const record_base& common() const {
    return *visit([](const record_base& record) { return &record; });
  }

  outbox& owed() { return common().owed; }
  [[nodiscard]] const outbox& owed() const { return common().owed; }

  // Records an expiry if its time has come. Any request, read or poll may call this.
  void lapse(const transition_context& here) {
    visit([&](auto& record) { record.lapse(here); });
  }

  // Renames tasks, and arms and disarms reminders, as the topic's rules now say. Every write of the record
  // follows this.
  void follow_rules(const transition_context& here) {
    visit([&](auto& record) { record.follow_rules(here); });
  }

  // Removes a task that is done, or that an operator has dropped.
  void end_task(task& ended, deed how, time_point at) {
    common().note(how, ended, at);
    const task_id id = ended.id;
    visit([&](auto& record) { record.end_task(id); });
  }

  // Calls lapse(), and also updates the reminders and the last check. A worker calls this before it runs
  // tasks.
  void tend(const transition_context& here) {
    visit([&](auto& record) { record.tend(here); });
  }

  // Applies the consequence of an operator dropping a task: a dropped last check expires the record, a
  // dropped pick exhausts the job, and a dropped announcement keeps its offer from being missed.
  void abandon(trigger on, const transition_context& here) {
    visit([&](auto& record) { record.abandon(on, here); });
  }

  // Makes the tasks that wait for a retry due now. Returns whether there were any.
  bool hurry(const transition_context& here) {
    return visit([&](auto& record) { return record.hurry(here); });
  }

  // Returns when tend() next has something to do.
  [[nodiscard]] time_point next_lapse(const topic_rules& rules) const {
    return visit([&](const auto& record) { return record.next_lapse(rules); });
  }

  // Returns when the record's current deadline runs out.
  [[nodiscard]] time_point expiry(const topic_rules& rules) const {
    return visit([&](const auto& record) { return record.expiry(rules); });
  }

  // Returns how many times the record has expired. For a job, each missed offer counts.
  [[nodiscard]] std::size_t lapses() const {
    return visit([](const auto& record) { return record.lapses(); });
  }

  [[nodiscard]] bool is_final() const {
    return visit([](const auto& record) { return record.is_final(); });
  }

  friend bool operator==(const any_record&, const any_record&) = default;

 private:
  std::variant<deadline_record, offer_record> record_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
