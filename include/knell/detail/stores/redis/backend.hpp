// The operations of a redis_store. Each is one Lua script, so it is atomic and takes one round trip.
//
// Threads: thread-safe, because each call takes a connection from a pool.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/net/checks.hpp>
#include <knell/detail/stores/net/hint.hpp>
#include <knell/detail/stores/net/notification_listener.hpp>
#include <knell/detail/stores/redis/connection.hpp>
#include <knell/detail/stores/redis/layout.hpp>
#include <knell/detail/stores/redis/reply.hpp>
#include <knell/detail/stores/redis/router.hpp>
#include <knell/detail/stores/redis/settings.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>
#include <knell/store/redis/options.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI {

inline script make_script(access does, std::string_view body) {
  std::string lua(prelude);
  if (does == access::writes) lua += changes;
  return {does, lua.append(body).append("\nreturn answer")};
}

inline time_point time_of(const reply& answer) {
  return time_point(from_stored(std::chrono::microseconds(answer[0].integer())));
}

inline std::string limit_text(std::size_t limit) {
  return std::to_string(std::min<std::size_t>(limit, (std::numeric_limits<std::int32_t>::max)()));
}

inline std::string version_text(const row& stored) {
  return std::to_string(static_cast<std::int64_t>(stored.version));
}

// Parses the rows in the form that the Lua function answer_with() returns. A key that has no record gives a
// row with no version.
inline std::vector<row> read_rows(const reply& answer, std::size_t first = 2) {
  std::vector<row> rows;
  for (std::size_t at = first; at < answer.size(); at += 3) {
    rows.push_back(row_from(answer[at].text(), answer[at + 1].text(), answer[at + 2].text()));
  }
  return rows;
}

inline topic_revision revision_of(const reply& answer) {
  return topic_revision{to_number<std::int64_t>(answer[1].text()).value_or(0)};
}
inline std::string revision_text(topic_revision revision) {
  return std::to_string(static_cast<std::int64_t>(revision));
}

class backend : public store_backend {
 public:
  backend(std::string_view url, const redis_options& options)
      : prefix_(options.prefix),
        channel_(options.prefix + ":hints"),
        hints_(options.hints),
        router_(settings_from(url, options), options.max_connections) {}

  time_point now() override { return now_at({}); }

  // This works in every format, because a ledger may read its clock before it has migrated its topic.
  time_point now_at(const topic_id& topic) override {
    static const script only_time{access::reads,
                                  "local time = redis.call('TIME') return {time[1] * 1000000 + time[2]}"};
    const std::optional<time_point> known = router_.route_to(name_of(topic)).clock.recent();
    return known ? *known : time_of(run(topic, only_time, {}));
  }

  // Format 3 reads the keys of the older formats as they are, so the step only marks the topic. The HDEL lets
  // it through on a server that is out of memory, as in commit().
  void prepare(const topic_id& topic) override {
    static const script step{access::reads, R"(
local stored = redis.call('HGET', KEYS[1], 'format')
if stored == '1' or stored == '2' then
  redis.call('HDEL', KEYS[1], 'nothing')
  redis.call('HSET', KEYS[1], 'format', '3')
end)" + std::string(prelude) + "return answer"};
    run(topic, step, {});
  }

  std::int64_t unprepared_format(const topic_id& topic) override {
    static const script read = make_script(access::reads, "push(answer, tonumber(header[1]) or 3)");
    return run(topic, read, {})[2].integer();
  }

  topic_row load_topic(const topic_id& topic, intent /*next*/) override {
    static const script load =
        make_script(access::reads, "push(answer, redis.call('HGET', meta, 'rules') or '')");
    const reply answer = run(topic, load, {});
    return {1, revision_of(answer), std::string(answer[2].text())};
  }

  topic_revision write_topic(const topic_id& topic, topic_revision expected, std::string_view body) override {
    static const script write = make_script(access::writes, R"(
redis.call('HDEL', meta, 'nothing')
redis.call('HSET', meta, 'format', '3', 'revision', ARGV[2], 'rules', ARGV[3]))");
    const topic_revision next{random_id()};
    return revision_of(run(topic, write, {revision_text(expected), revision_text(next), body})) == expected
               ? next
               : topic_revision::none;
  }

  snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) override {
    static const script load =
        make_script(access::reads, "answer_with(ARGV, in_bulk('HMGET', records, ARGV))");
    static const script watch =
        make_script(access::reads, "answer_with(ARGV, in_bulk('HMGET', records, ARGV), true)");
    const reply answer = run(topic, purpose == intent::watch ? watch : load, {keys.begin(), keys.end()});
    snapshot loaded{{}, time_of(answer), router_.is_replicated()};
    for (row& each : read_rows(answer)) {
      loaded.rows.push_back(each.version == row_version::none ? std::nullopt
                                                              : std::optional(std::move(each)));
    }
    loaded.rows.resize(keys.size());
    return loaded;
  }

  // After six leading arguments, the script takes each row's key, expected version and record. The payloads
  // follow, one for each row whose expected version is prefixed with "0". The script returns the new version,
  // and the positions of the rows that it refused. It publishes with pcall, so the write succeeds even if the
  // Redis user may not publish.
  std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                 if_locked /*locked*/) override {
    static const script write = make_script(access::writes, R"(
local channel, hint, count = ARGV[2], ARGV[3], tonumber(ARGV[6])
local keys, adds_payloads, last_payload = {}, false, 6 + 3 * count
for i = 1, count do keys[i] = ARGV[3 * i + 4] end
local is_earliest = hint ~= '' and #redis.call('ZRANGEBYLEX', wakeups, ARGV[4], ARGV[5], 'LIMIT', '0', '1') == 0

local stored, prefix = in_bulk('HMGET', records, keys), version .. ' '
answer[3] = version
for i = 1, count do
  local key, expected, record = keys[i], ARGV[3 * i + 5], ARGV[3 * i + 6]
  local old_version, old_wake, old_marks = parse(stored[i])
  local has_payload = string.byte(expected) == 48
  if has_payload then expected, last_payload = sub(expected, 2), last_payload + 1 end
  if expected == old_version then
    push(set_records, key, prefix .. record)
    move_entries(key, old_wake, old_marks, match(record, '^[^ ]+ ([^ ]+) [^ ]+ ([^ ]* . [^ ]+)'))
    if has_payload then
      adds_payloads = true
      if ARGV[last_payload] == '' then push(drop_payloads, key) else push(set_payloads, key, ARGV[last_payload]) end
    end
  else
    push(answer, i)
  end
end
commit(adds_payloads)
if is_earliest and #set_records > 0 then redis.pcall('PUBLISH', channel, hint) end)");

    check_commit_size(rows);
    const hint news = hint::about(topic.id, hints_ ? rows : rows.first(0));
    const auto [from, until] = bounds_of({.first = news.in, .last = news.in, .until = news.wake});
    std::vector<std::string> texts{revision_text(topic.revision), news.wake == never ? "" : news.text(),
                                   std::to_string(rows.size())};
    texts.reserve(3 + (2 * rows.size()));  // the views below point into it
    command values{texts[0], channel_, texts[1], from, until, texts[2]};
    for (const row* const each : rows) {
      values.emplace_back(each->key);
      values.emplace_back(texts.emplace_back((each->writes_payload() ? "0" : "") + version_text(*each)));
      values.emplace_back(texts.emplace_back(record_text(*each)));
    }
    for (const row* const each : rows) {
      if (each->writes_payload()) values.emplace_back(each->payload);
    }
    const reply answer = run(topic, write, values);
    std::vector versions(rows.size(), row_version{to_number<std::int64_t>(answer[2].text()).value_or(0)});
    for (std::size_t at = 3; at < answer.size(); ++at)
      versions.at(static_cast<std::size_t>(answer[at].integer()) - 1) = row_version::none;
    return versions;
  }

  std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked /*locked*/) override {
    static const script erase = make_script(access::writes, R"(
local keys = {}
for at = 2, #ARGV, 2 do push(keys, ARGV[at]) end
for i, text in ipairs(in_bulk('HMGET', records, keys)) do
  local old_version, old_wake, old_marks = parse(text)
  local unchanged = text and old_version == ARGV[2 * i + 1]
  if unchanged then
    move_entries(keys[i], old_wake, old_marks, 'never', '')
    push(drop_records, keys[i])
    push(drop_payloads, keys[i])
  end
  push(answer, unchanged and 1 or 0)
end
commit())");

    std::vector<std::string> versions;
    versions.reserve(rows.size());  // the views below point into it
    const std::string revision = revision_text(topic.revision);
    command values{revision};
    for (const row* const each : rows) {
      values.insert(values.end(), {each->key, versions.emplace_back(version_text(*each))});
    }
    const reply answer = run(topic, erase, values);
    std::vector<bool> erased;
    erased.reserve(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) erased.push_back(answer[i + 2].integer() == 1);
    return erased;
  }

  // A wake-up entry is stale if its record is gone or has a different wake-up time. The script repairs such
  // entries. That changes no record, and a full server or a replica may refuse it, so errors are ignored. A
  // damaged record keeps its entry until the worker has set it aside as corrupt.
  std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) override {
    static const script due = make_script(access::reads, R"(
for at = 3, #ARGV, 3 do
  local seen = {}
  local wanted, room, from, offset, found = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[at], ARGV[at + 2], {}
  while wanted > 0 and room > 0 do
    local entries = redis.call('ZRANGEBYLEX', wakeups, from, ARGV[at + 1], 'LIMIT', offset, math.min(wanted, 32))
    if #entries == 0 then break end
    from, offset = '(' .. entries[#entries], '0'
    local keys = {}
    for i = 1, #entries do keys[i] = match(entries[i], '^[^ ]* ?(.*)') end
    local texts, stored = in_bulk('HMGET', records, keys), in_bulk('HMGET', payloads, keys)
    for i = 1, #entries do
      local key, payload = keys[i], stored[i] or ''
      local _, wake, _, text, body, damaged = parse(texts[i])
      local its_own = wake .. ' ' .. key
      if not text or (its_own ~= entries[i] and not damaged) then
        local added = wake ~= 'never' and redis.pcall('ZADD', wakeups, '0', its_own)
        if type(added) ~= 'table' then redis.pcall('ZREM', wakeups, entries[i]) end
      elseif room > 0 and not seen[key] then
        seen[key] = true
        push(found, key, text, payload)
        wanted, room = wanted - 1, room - #payload - (#text - body + 1)
      end
    end
  end
  push(answer, found)
end)");
    const reply answer = run_on_stretches(topic, due, {limit_text(terms.limit), limit_text(terms.most_bytes)},
                                          terms.stretches);
    std::vector<std::vector<row>> all;
    all.reserve(terms.stretches.size());
    for (std::size_t i = 0; i < terms.stretches.size(); ++i) all.push_back(read_rows(answer[i + 2], 0));
    return all;
  }

  std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) override {
    static const script first = make_script(access::reads, R"(
for at = 1, #ARGV, 3 do
  push(answer, redis.call('ZRANGEBYLEX', wakeups, ARGV[at], ARGV[at + 1], 'LIMIT', '0', '1')[1] or '')
end)");
    const reply answer = run_on_stretches(topic, first, {}, stretches);
    std::vector<time_point> wakes;
    for (std::size_t i = 0; i < stretches.size(); ++i) {
      const std::string_view entry = answer[i + 2].text();
      wakes.push_back(wake_from(entry.substr(0, entry.find(' '))).second);
    }
    return wakes;
  }

  // The script removes the stale index entries that it meets. That changes no record, and a replica may
  // refuse it, so errors are ignored.
  std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    static const script scan = make_script(access::reads, R"(
local from, limit = ARGV[1], tonumber(ARGV[3])
local listed, kept = {}, {}
repeat
  local wanted = limit - #listed
  local entries = redis.call('ZRANGEBYLEX', index, from, ARGV[2], 'LIMIT', '0', wanted)
  local listed_as, keys = {}, {}
  for i, entry in ipairs(entries) do listed_as[i], keys[i] = match(entry, '^([^ ]*) ?(.*)') end
  for i, text in ipairs(in_bulk('HMGET', records, keys)) do
    local _, _, marks, _, _, damaged = parse(text)
    if listings(marks)[listed_as[i]] or damaged then
      push(listed, keys[i])
      push(kept, text)
    else
      redis.pcall('ZREM', index, entries[i])
    end
  end
  from = '(' .. (entries[#entries] or '')
until #entries < wanted or #listed == limit
answer_with(listed, kept, ARGV[4] == 'bare'))");
    const auto [from, until] = index_bounds(which, after);
    return read_rows(run(topic, scan, {from, until, limit_text(limit), which.is_want() ? "bare" : "whole"}));
  }

  std::size_t count(topic_ref& topic, const selection& which) override {
    static const script count =
        make_script(access::reads, "push(answer, redis.call('ZLEXCOUNT', index, ARGV[1], ARGV[2]))");
    static const script all = make_script(access::reads, "push(answer, redis.call('HLEN', records))");
    const auto [from, until] = index_bounds(which, "");
    return static_cast<std::size_t>(
        run(topic, which.by == selection::mark::any ? all : count, {from, until})[2].integer());
  }

  subscription subscribe(const topic_id& topic, const std::function<void(time_point)>& hear) override {
    return hints_ ? listener_.subscribe(topic, hear) : nullptr;
  }

  [[nodiscard]] store_capabilities capabilities() const override {
    return {.has_server_clock = true,
            .inserts_unread = true,
            .writes_beside_user = true,
            .overlaps_commits = true,
            .syncs_in_groups = true};
  }

 private:
  // Runs a script whose arguments are `first`, and then the two bounds and the offset of each stretch.
  reply run_on_stretches(topic_ref& topic, const script& what, std::vector<std::string> first,
                         std::span<const stretch> stretches) {
    for (const stretch& part : stretches) {
      auto [from, until] = bounds_of(part);
      first.insert(first.end(), {std::move(from), std::move(until), limit_text(part.offset)});
    }
    return run(topic, what, {first.begin(), first.end()});
  }

  // Notes the revision that the script returns.
  reply run(topic_ref& topic, const script& what, const command& values) {
    reply answer = run(topic.id, what, values);
    topic.revision = revision_of(answer);
    return answer;
  }

  reply run(const topic_id& topic, const script& what, const command& values) {
    const auto keys = keys_of(prefix_, topic);
    const std::string packed = values.size() > most_arguments ? pack(values) : "";
    const std::string count = std::to_string(keys.size() + (packed.empty() ? 0 : 1));
    command words{"", "", count};
    words.insert(words.end(), keys.begin(), keys.end());
    if (packed.empty()) words.insert(words.end(), values.begin(), values.end());
    if (!packed.empty()) words.insert(words.end(), {keys.front(), packed});

    router::route& way = router_.route_to(name_of(topic));
    routed got = router_.run(way, what, words);
    if (got.answer.is_error()) refuse_answer(got, what.does);
    way.clock.learn(time_of(got.answer), got.asked);
    return std::move(got.answer);
  }

  const std::string prefix_;
  const std::string channel_;
  const bool hints_;
  router router_;
  // In a cluster, each attempt to connect goes to the next node.
  notification_listener<listener> listener_{[this, next = router_.how().to.server]() mutable {
    const duration timeout = router_.how().timeout;
    return listener(router_.open(std::exchange(next, router_.after(next)), time_limit(timeout)), timeout,
                    channel_);
  }};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::redis::inline KNELL_DETAIL_REDIS_ABI
