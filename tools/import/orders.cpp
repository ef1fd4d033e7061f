#include "import/orders.hpp"

#include <map>
#include <set>
#include <stdexcept>

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/saturate.hpp>

#include "import/rows.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {
namespace {

class order_reader {
 public:
  order_reader(const request& asked, spool& into)
      : options_(asked.file),
        times_(asked.times),
        orders_(into),
        due_after_(options_.due_after.empty() ? knell::duration()
                                              : read_span("--due-after", options_.due_after)) {
    for (const std::string& each : options_.where) {
      const std::size_t sign = each.find('=');
      if (sign == 0 || sign == std::string::npos)
        throw failure(exit_code::bad_input, "--where takes COLUMN=VALUE");
      filters_[each.substr(0, sign)].push_back(each.substr(sign + 1));
    }
  }

  file_summary read(std::istream& file) {
    const std::string payloads = options_.payload_column.value_or("payload");
    row_sink sink{{{options_.key_column, true, column::holds::key},
                   {options_.due_column, true},
                   {payloads, options_.payload_column.has_value(), column::holds::payload},
                   {options_.key_column + "_hex", false},
                   {payloads + "_hex", false},
                   {"state", false, column::holds::payload}},
                  [this](std::size_t line, const text_row& row) { checked(line, [&] { take(line, row); }); },
                  [this](std::size_t line, const std::string& cause) { refuse(line, cause); }};
    for (const auto& each : filters_) sink.columns.push_back({each.first, true});
    text_source text(file, options_.encoding);
    read_rows(text, options_.format, sink);
    times_.has_seen_all = true;
    orders_.for_each_put_off([this](const spool::unread& row) { checked(row.line, [&] { add(row); }); });

    if (bad_rows_ > 0)
      throw failure(exit_code::bad_input,
                    "the file has " + counted(bad_rows_, "bad row") + "; nothing was imported");
    if (summary_.left_out > 0 && orders_.size() == 0) {
      std::string seen;
      for (const std::string& each : unwanted_) seen += ' ' + knell::detail::in_quotes(each);
      throw failure(exit_code::bad_input, "no row passes --where; the file has" + seen);
    }
    return summary_;
  }

 private:
  enum cell : std::uint8_t { key, due, payload, key_hex, payload_hex, state, first_filter };

  void refuse(std::size_t line, const std::string& cause) {
    bar_.clear();
    tell("line " + std::to_string(line) + ": " + cause);
    if (++bad_rows_ == most_complaints)
      throw failure(exit_code::bad_input,
                    "stopped after " + counted(bad_rows_, "bad row") + "; nothing was imported");
  }

  void checked(std::size_t line, const std::function<void()>& work) {
    try {
      work();
    } catch (const failure& error) {
      refuse(line, error.what());
    } catch (const std::logic_error& error) {
      refuse(line, std::string(error.what()).substr(std::string_view("knell: ").size()));
    }
    bar_.show("Reading", orders_.size());
  }

  // The tool's own output has a second column for a value that is not UTF-8.
  static std::string bytes_of(const text_row& row, cell text, cell hex) {
    const std::string digits = row[hex].value_or("");
    if (digits.empty()) return row[text].value_or("");
    std::optional<std::string> bytes = knell::detail::from_hex(digits);
    if (!bytes) throw failure(exit_code::bad_input, knell::detail::in_quotes(digits) + " is not hexadecimal");
    return std::move(*bytes);
  }

  bool passes(const text_row& row) {
    for (std::size_t at = first_filter; const auto& [name, values] : filters_) {
      const std::string found = row[at++].value_or("");
      if (std::ranges::any_of(values, [&](const std::string& each) { return is_same_name(found, each); }))
        continue;
      if (unwanted_.size() < 10) unwanted_.insert(found);
      return false;
    }
    return true;
  }

  void take(std::size_t line, const text_row& row) {
    if (!passes(row)) {
      ++summary_.left_out;
      return;
    }
    for (const char* const closed : {"settled", "cancelled", "expired", "corrupt", "searching", "offered",
                                     "accepted", "exhausted", "withdrawn"}) {
      if (is_same_name(row[state].value_or(""), closed))
        throw failure(
            exit_code::bad_input,
            std::string("its state is ") + closed +
                ", and only an open order can be imported; pass --where state=pending, or use `knell copy`");
    }
    summary_.has_payloads = summary_.has_payloads || row[payload];
    const spool::unread order{line, bytes_of(row, key, key_hex), std::string(trimmed(row[due].value_or(""))),
                              bytes_of(row, payload, payload_hex)};
    knell::detail::check_text("the key", order.key);
    knell::detail::check_payload(order.payload);
    if (order.due.empty()) throw failure(exit_code::bad_input, "it has no due time");
    try {
      add(order);
    } catch (const ambiguous_date&) {
      orders_.put_off(order);
    }
  }

  void add(const spool::unread& order) {
    const knell::time_point time = knell::detail::saturating_add(times_.read(order.due), due_after_);
    if (const auto other = orders_.add(order.line, order.key, time, order.payload))
      throw failure(exit_code::bad_input,
                    "line " + std::to_string(*other) + " has the same key, with another time or payload");
  }

  const file_options& options_;
  time_reader times_;
  spool& orders_;
  knell::duration due_after_;
  std::map<std::string, std::vector<std::string>> filters_;  // the values that pass, by column
  std::set<std::string> unwanted_;
  file_summary summary_;
  std::size_t bad_rows_ = 0;
  progress bar_;
};

}  // namespace

file_summary read_orders(std::istream& file, const request& asked, spool& into) {
  return order_reader(asked, into).read(file);
}

}  // namespace tool
