// How a topic is laid out in Redis, and the Lua that every script starts with. docs/formats.md has the keys.
//
// A topic uses five keys, however many records it has, so a script can declare every key that it touches. A
// cluster that is migrating the slot then makes the script wait, instead of failing it halfway.
//
// A time is stored as text that sorts in time order, because a sorted-set score or a Lua number would round
// it.
// Invariant, for all versions: the format is the field `format` of the topic's `meta` hash.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

inline std::array<std::string, 5> keys_of(const std::string& prefix, const topic_id& place) {
  const std::string stem = prefix + ":{" + name_of(place) + "}:";
  return {stem + "meta", stem + "records", stem + "payloads", stem + "wakeups", stem + "index"};
}

inline constexpr std::chrono::microseconds earliest = (std::chrono::microseconds::min)();

// A time is written as "0" and then 19 digits of microseconds since 1970. A time before 1970 is written as
// "-" and then 19 digits of microseconds since `earliest`, so that it too sorts correctly.
inline std::string time_text(time_point time) {
  if (round_up(time) == never) return "never";
  const std::int64_t count = to_stored(time.time_since_epoch()).count();
  const std::string digits = std::to_string(count < 0 ? count - earliest.count() : count);
  return std::string(count < 0 ? "-" : "0").append(19 - digits.size(), '0').append(digits);
}

inline time_point time_from(std::string_view text) {
  const auto count = text.size() == 20 ? to_number<std::int64_t>(text.substr(1)) : std::nullopt;
  if (!count || *count < 0) return never;
  const std::chrono::microseconds span(*count);
  return time_point(from_stored(text[0] == '-' ? earliest + span : span));
}

// A wake-up is its lane's prefix and then its time, so that wake-ups sort by lane first. The timed lane of
// edition 0 has no prefix, which is how format 1 wrote every wake-up.
inline std::string lane_text(lane in) {
  if (in == lane::timed) return {};
  std::string text = in < lane::timed ? "#" : "e";
  append_hex(text, static_cast<std::uint32_t>(in), in < lane::timed ? 1 : 8);
  return text;
}

inline std::string wake_text(lane in, time_point time) {
  return round_up(time) == never ? "never" : lane_text(in) + time_text(time);
}

inline std::pair<lane, time_point> wake_from(std::string_view text) {
  constexpr std::size_t time_size = 20;
  if (text.size() < time_size) return {lane::none, never};
  const std::string_view prefix = text.substr(0, text.size() - time_size);
  const time_point time = time_from(text.substr(prefix.size()));
  const auto in = prefix.empty()
                      ? lane::timed
                      : static_cast<lane>(to_number<std::int32_t>(prefix.substr(1), 16).value_or(0));
  return {time == never ? lane::none : (std::max)(in, lane::none), time};
}

// Returns the bounds of a stretch, for ZRANGEBYLEX. "!" sorts just after the space that follows the time in
// an entry, and "1" after every time.
inline std::array<std::string, 2> bounds_of(const stretch& part) {
  return {'[' + lane_text(part.first) + time_text(part.since),
          '(' + lane_text(part.last) + (round_up(part.until) == never ? "1" : time_text(part.until) + '!')};
}

// A stored record is "version lease wake_at due state parked wants body". This returns all but the version,
// which the script puts in front.
inline std::string record_text(const row& stored) {
  std::string text = std::to_string(static_cast<std::int64_t>(stored.lease));
  text.append(" ").append(wake_text(stored.in, stored.wake_at)).append(" ").append(time_text(stored.due));
  text.append(" ").append(stored.state).append(stored.parked ? " 1 " : " 0 ");
  return text.append(stored.wants.empty() ? "-" : stored.wants).append(" ").append(stored.body);
}

inline row row_from(std::string_view key, std::string_view record, std::string_view payload) {
  const auto next = [&record] {
    const std::string_view field = record.substr(0, record.find(' '));
    record.remove_prefix((std::min)(field.size() + 1, record.size()));
    return field;
  };
  row read;
  read.key = key;
  read.version = row_version{to_number<std::int64_t>(next()).value_or(0)};
  read.lease = lease_id{to_number<std::int64_t>(next()).value_or(0)};
  std::tie(read.in, read.wake_at) = wake_from(next());
  read.due = time_from(next());
  read.state = next();
  read.parked = next() == "1";
  if (const std::string_view wants = next(); wants != "-") read.wants = wants;
  read.body = record;
  read.payload = payload;
  return read;
}

// Returns the bounds, in the `index` sorted set, of the selection's entries that follow `after`. Neither
// bound is included.
inline std::array<std::string, 2> index_bounds(const selection& which, std::string_view after) {
  const auto [first, key, last] = detail::bounds_of(which, after);
  std::string mark = which.is_want() ? "wants:" : "state:";
  if (which.by == selection::mark::parked) mark = "parked";
  return {('(' + mark).append(first).append(" ").append(key), ('(' + mark).append(last).append("!")};
}

// ElastiCache Serverless accepts at most 3,999 arguments in a command. If a script has more values than
// `most_arguments`, they are packed into one argument, each preceded by its length. Passing a sixth key tells
// the script to unpack them.
inline constexpr std::size_t most_arguments = 3900;  // also in the Lua below

inline std::string pack(std::span<const std::string_view> values) {
  std::string packed;
  for (const std::string_view each : values)
    packed.append(std::to_string(each.size())).append(" ").append(each);
  return packed;
}

// Every script returns {now, revision, ...}. If the stored format is newer, or is older and the script
// writes, it returns the error KNELLFORMAT followed by that format.
//
// An error does not undo a script's earlier writes. So a script does all its reads first, and commit() adds
// sorted-set entries before it changes records, and removes entries afterwards. A failure can then leave only
// a stale entry, which the next script that meets it removes.
inline constexpr std::string_view prelude = R"(
local meta, records, payloads, wakeups, index = unpack(KEYS)
local header = redis.call('HMGET', meta, 'format', 'version', 'revision')
if header[1] and not string.match(header[1], '^[123]$') then return redis.error_reply('KNELLFORMAT ' .. header[1]) end
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local revision = header[3] or '0'
local answer = {now, revision}
local match, sub = string.match, string.sub

local ARGV = ARGV
if KEYS[6] then
  local packed, at = ARGV[1], 1
  ARGV = {}
  while at <= #packed do
    local size, first = match(packed, '^(%d+) ()', at)
    at = first + size
    ARGV[#ARGV + 1] = sub(packed, first, at - 1)
  end
end

local function push(list, first, second, third)
  local size = #list
  list[size + 1] = first
  if second then list[size + 2] = second end
  if third then list[size + 3] = third end
end

local function in_bulk(command, key, list)
  if #list > 0 and #list <= 3900 then return redis.call(command, key, unpack(list)) end
  local replies = {}
  for first = 1, #list, 3900 do
    local reply = redis.call(command, key, unpack(list, first, math.min(first + 3899, #list)))
    if type(reply) == 'table' then
      for i = 1, #reply do replies[first + i - 1] = reply[i] end
    end
  end
  return replies
end

-- Returns a record's version, its wake-up time, its marks ("state parked wants"), its text and the position of
-- its body. They are separate values because making a table would cost more than the parsing.
-- Malformed text is wrapped as the body of a corrupt record, so that a worker can set it aside. In that case a
-- sixth value, true, is returned as well.
local function parse(text)
  if not text then return '0', 'never', '' end
  local version, wake, marks, body = match(text, '^([1-9]%d*) [^ ]+ ([#e0-][%x-]+) [^ ]+ ([^ ]* [01] [^ ]+) ()')
  if not version then version, wake, marks, body = match(text, '^([1-9]%d*) [^ ]+ (never) [^ ]+ ([^ ]* [01] [^ ]+) ()') end
  if version and #version <= 16 then return version, wake, marks, text, body end
  local header = '1 0 never never corrupt 0 - '
  return '1', 'never', 'corrupt 0 -', header .. text, #header + 1, true
end

-- Returns the set of index prefixes under which a record with these marks is listed.
local known_marks = {[''] = {}}
local function listings(marks)
  if not known_marks[marks] then
    local state, parked, wants = match(marks, '([^ ]*) (.) ([^ ]+)')
    known_marks[marks] = {['state:' .. state] = true, parked = parked == '1' or nil, ['wants:' .. wants] = wants ~= '-' or nil}
  end
  return known_marks[marks]
end

local function answer_with(keys, texts, without_payloads)
  local stored = without_payloads and {} or in_bulk('HMGET', payloads, keys)
  for i, key in ipairs(keys) do push(answer, key, select(4, parse(texts[i])) or '', stored[i] or '') end
end
)";

// Lua that follows the prelude in the scripts that write, whose first argument is the revision that they
// expect. A version is never less than the current time in microseconds, so versions do not repeat even after
// Redis loses writes.
inline constexpr std::string_view changes = R"(
if header[1] and header[1] ~= '3' then return redis.error_reply('KNELLFORMAT ' .. header[1]) end
if ARGV[1] ~= revision then return answer end
local version = string.format('%.0f', math.max((tonumber(header[2]) or 1) + 1, now))
local set_records, set_payloads, add_wakeups, add_marks = {}, {}, {}, {}
local drop_records, drop_payloads, drop_wakeups, drop_marks = {}, {}, {}, {}

local function move_entries(key, old_wake, old_marks, wake, marks)
  if old_wake ~= wake then
    if wake ~= 'never' then push(add_wakeups, '0', wake .. ' ' .. key) end
    if old_wake ~= 'never' then drop_wakeups[#drop_wakeups + 1] = old_wake .. ' ' .. key end
  end
  if old_marks == marks then return end
  local old, new = listings(old_marks), listings(marks)
  for mark in next, new do
    if not old[mark] then push(add_marks, '0', mark .. ' ' .. key) end
  end
  for mark in next, old do
    if not new[mark] then drop_marks[#drop_marks + 1] = mark .. ' ' .. key end
  end
end

-- When Redis is out of memory, it refuses a script only if the script's first write could need more memory.
-- We want it to refuse only new payloads, because records must be closed before they can be erased to free
-- memory. So any other change starts with an HDEL that deletes nothing.
local function commit(adds_payloads)
  if not adds_payloads and #set_records > 0 then redis.call('HDEL', meta, 'nothing') end
  if #set_records > 0 then redis.call('HSET', meta, 'format', '3', 'version', version) end
  in_bulk('ZADD', wakeups, add_wakeups)
  in_bulk('ZADD', index, add_marks)
  in_bulk('HSET', payloads, set_payloads)
  in_bulk('HSET', records, set_records)
  in_bulk('HDEL', records, drop_records)
  in_bulk('HDEL', payloads, drop_payloads)
  in_bulk('ZREM', wakeups, drop_wakeups)
  in_bulk('ZREM', index, drop_marks)
end
)";

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
