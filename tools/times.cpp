#include "times.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include <cctz/civil_time.h>

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/util/to_number.hpp>

using namespace std::chrono_literals;

namespace tool {
namespace {

using microseconds = std::chrono::microseconds;

[[noreturn]] void refuse_time(const std::string& text, const std::string& cause) {
  throw failure(exit_code::bad_input, "the time " + knell::detail::in_quotes(text) + ' ' + cause);
}

// %Y takes any number, so a year out of this range means that another field was taken for it.
std::optional<knell::time_point> parse_time(const std::string& format, const std::string& text) {
  using namespace std::chrono;
  cctz::time_point<cctz::seconds> whole;
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &whole) || whole < sys_days(1970y / 1 / 1) ||
      whole >= sys_days(2200y / 1 / 1)) {
    return std::nullopt;
  }
  knell::time_point exact;
  cctz::parse(format, text, cctz::utc_time_zone(), &exact);
  return exact;
}

// From 1973 to 2199 the three units have different numbers of digits.
knell::time_point read_unix_time(const std::string& text) {
  const std::size_t point = std::min(text.find('.'), text.size());
  const std::string fraction = (text.substr(std::min(point + 1, text.size())) + "000000").substr(0, 6);
  const auto whole = knell::detail::to_number<std::int64_t>(text.substr(0, point));
  const auto millionths = knell::detail::to_number<std::int64_t>(fraction);
  for (const std::int64_t each_second : {1, 1000, 1'000'000}) {
    if (!whole || !millionths || *whole / each_second < 100'000'000 || *whole / each_second >= 7'258'118'400)
      continue;
    return knell::time_point(
        microseconds((*whole * (1'000'000 / each_second)) + (*millionths / each_second)));
  }
  refuse_time(text,
              "is no Unix time in seconds, milliseconds or microseconds; format a spreadsheet's cell as a "
              "date and time");
}

std::optional<cctz::time_zone> read_zone(const std::string& name) {
  if (name.empty()) return std::nullopt;
  const auto noon = parse_time("%Y-%m-%d %H:%M", "2000-01-01 12:00");
  if (const auto there = parse_time("%Y-%m-%d %H:%M%Ez", "2000-01-01 12:00" + name); there && noon)
    return cctz::fixed_time_zone(std::chrono::floor<cctz::seconds>(*noon - *there));
  cctz::time_zone zone;
  if (cctz::load_time_zone(name, &zone)) return zone;
  throw failure(exit_code::bad_input, "--zone " + knell::detail::in_quotes(name) +
                                          " is unknown; write UTC, Europe/Berlin or +05:30");
}

}  // namespace

std::string time_text(knell::time_point time) {
  return time == knell::never ? "never" : cctz::format("%Y-%m-%dT%H:%M:%E*SZ", time, cctz::utc_time_zone());
}

std::string span_text(knell::duration span) {
  constexpr std::array<std::pair<std::chrono::seconds, const char*>, 4> units{
      {{24h, " d"}, {1h, " h"}, {1min, " min"}, {1s, " s"}}};
  if (span > 0s && span < 1s)
    return std::to_string(std::chrono::ceil<std::chrono::milliseconds>(span).count()) + " ms";
  std::size_t at = 0;
  while (at + 1 < units.size() && span < units[at].first) ++at;
  std::string text = std::to_string(span / units[at].first) + units[at].second;
  const auto rest = at + 1 < units.size() ? span % units[at].first / units[at + 1].first : 0;
  if (rest > 0) text += ' ' + std::to_string(rest) + units[at + 1].second;
  return text;
}

std::string relative_text(knell::time_point time, knell::time_point now) {
  using knell::detail::time_until;
  const std::string distance = span_text(time_until(std::max(time, now), std::min(time, now)));
  return time > now ? "in " + distance : distance + " ago";
}

knell::duration read_span(const std::string& flag, std::string_view text) {
  constexpr std::array<std::pair<std::string_view, knell::duration>, 6> units{
      {{"ms", 1ms}, {"s", 1s}, {"m", 1min}, {"min", 1min}, {"h", 1h}, {"d", 24h}}};
  const std::size_t end = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto count = knell::detail::to_number<std::int64_t>(text.substr(0, end));
  for (const auto& [name, unit] : units) {
    if (count && text.substr(end) == name && *count <= 24h * 3650 / unit) return *count * unit;
  }
  throw failure(exit_code::bad_input,
                flag + " takes a whole number and a unit, up to 3650d: 500ms, 30s, 15m, 2h or 1d");
}

time_reader::time_reader(const time_options& options)
    : zone_(read_zone(options.zone)), trusts_numbers_(options.unix_times) {
  std::vector<std::pair<std::string, std::string>> dates;
  for (const char* const date : {"%Y-%m-%dT", "%Y-%m-%d ", "%Y/%m/%d ", "%Y.%m.%d ", "%d %b %Y ", "%d-%b-%Y ",
                                 "%b %d, %Y ", "%b %d %Y "})
    dates.emplace_back(date, "");
  for (const std::string by : {"/", ".", "-"}) {
    const auto date = [&by](const char* first, const char* second, const char* year) {
      return std::string(first).append(by).append(second).append(by).append(year).append(" ");
    };
    if (options.date_order.empty()) {
      dates.emplace_back(date("%d", "%m", "%Y"), date("%m", "%d", "%Y"));
      continue;
    }
    for (const char* const year : {"%Y", "%y"})
      dates.emplace_back(options.date_order == "dmy" ? date("%d", "%m", year) : date("%m", "%d", year), "");
  }
  for (const auto& [date, swapped] : dates) {
    for (const std::string time : {"%H:%M:%E*S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"}) {
      for (const std::string offset : {" %Ez", "", " UTC", " GMT"}) {
        const std::string rest = time + offset;
        forms_.push_back({date + rest, swapped.empty() ? "" : swapped + rest, !offset.empty(), date[2]});
      }
    }
  }
}

knell::time_point time_reader::read(const std::string& text) {
  if (text == "never" || text == "infinity") return knell::never;
  if (!text.empty() && text.find_first_not_of("0123456789.") == std::string::npos &&
      std::ranges::count(text, '.') < 2)
    return read_number(text);
  for (std::size_t i = 0; i < forms_.size(); ++i) {
    const std::size_t at = (last_form_ + i) % forms_.size();
    if (const std::optional<knell::time_point> time = read_as(forms_[at], text)) {
      last_form_ = at;
      return forms_[at].has_offset ? *time : in_zone(*time, text);
    }
  }
  if (text.find(':') == std::string::npos)
    refuse_time(text, "is no date with a time of day; write 2026-12-31T23:59:00Z");
  refuse_time(text,
              "cannot be read, or does not exist; write 2026-12-31T23:59:00Z. A year of two digits needs "
              "--date-order");
}

std::optional<knell::time_point> time_reader::read_as(const form& spelling, const std::string& text) {
  const std::optional<knell::time_point> time = parse_time(spelling.format, text);
  if (spelling.with_day_and_month_swapped.empty()) return time;
  const std::optional<knell::time_point> other = parse_time(spelling.with_day_and_month_swapped, text);
  if (time.has_value() != other.has_value()) (time ? day_first_ : month_first_).insert(spelling.separator);
  if (!time || !other || time == other) return time ? time : other;
  const bool is_day_first = day_first_.contains(spelling.separator);
  if (has_seen_all && is_day_first != month_first_.contains(spelling.separator))
    return is_day_first ? time : other;
  throw ambiguous_date(
      exit_code::bad_input,
      "the time " + knell::detail::in_quotes(text) +
          " is ambiguous: either the day or the month may come first; pass --date-order dmy or mdy");
}

// Fourteen digits are too many for milliseconds and too few for microseconds, so they can only be a date.
knell::time_point time_reader::read_number(const std::string& text) const {
  if (text.size() == 14 && text.find('.') == std::string::npos) {
    std::string spaced = text;
    for (const std::size_t at : {12U, 10U, 8U, 6U, 4U}) spaced.insert(at, " ");
    if (const auto time = parse_time("%Y %m %d %H %M %S", spaced)) return in_zone(*time, text);
  }
  const knell::time_point time = read_unix_time(text);
  if (trusts_numbers_ || std::chrono::abs(time - std::chrono::system_clock::now()) < std::chrono::years(2))
    return time;
  refuse_time(text, "would be " + time_text(time) +
                        " as a Unix time, which is years from now. If it is one, pass --unix-times; if it is "
                        "a date, write 2026-12-31T23:59:00Z");
}

knell::time_point time_reader::in_zone(knell::time_point as_if_utc, const std::string& text) const {
  if (!zone_) refuse_time(text, "has no time zone; pass --zone, such as --zone UTC or --zone Europe/Berlin");
  const auto whole = std::chrono::floor<cctz::seconds>(as_if_utc);
  const cctz::time_zone::civil_lookup found = zone_->lookup(cctz::convert(whole, cctz::utc_time_zone()));
  if (found.kind == cctz::time_zone::civil_lookup::SKIPPED)
    refuse_time(text,
                "does not exist in " + zone_->name() + ", since the clocks went forward; write its offset");
  if (found.kind == cctz::time_zone::civil_lookup::REPEATED)
    refuse_time(text, "is ambiguous in " + zone_->name() + ", since the clocks went back; write its offset");
  return found.pre + (as_if_utc - whole);
}

}  // namespace tool
