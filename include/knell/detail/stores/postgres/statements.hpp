// The statements that postgres_store and sql_store share, and the order of their parameters. Each store adds
// the columns to return, because one reads them in binary and the other as text. Nothing here needs libpq.
//
// In each statement, $1 is the kind and $2 is the topic. No statement writes unless :guard holds, by which
// each store checks that the stored format is the one that this code uses, and that the revision is $3.
//
// Invariant: each write picks its version at random, so versions do not repeat, even after an erase or a
// failover.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/stores/net/hint.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::postgres {

// A timestamptz counts microseconds from 2000.
inline constexpr std::chrono::microseconds year_2000 = std::chrono::seconds(946'684'800);

struct bytea {
  std::string_view bytes;
};

// A statement's $1, $2 and so on. add_each() adds one array, which holds a field of each item.
template <class P>
concept parameter_list = requires(P& values, std::span<const row* const> rows) {
  values.add(bytea{}).add_each(rows, &row::version);
};

template <parameter_list Parameters>
Parameters naming(const topic_id& place) {
  Parameters values;
  values.add(place.kind).add(bytea{place.topic});
  return values;
}

// The revision is mixed with where the table is, so that a tenant's copy of a schema differs from its
// original.
inline constexpr std::string_view place_of_topics =
    "hashtextextended(current_database()::text, 'knell_topics'::regclass::oid::bigint)";

// The hint is sent with the commit, unless a stored row of its lane was already due to wake at least as
// early. The search for such a row does not see the statement's own writes. It scans the index backwards and
// stops one second into the past, because until a vacuum the front of the index holds a dead entry for every
// record that has been processed. $5, $6 and $7 are the hint's time, lane and text.
inline constexpr const char* hint_is_news = R"($5 < 'infinity' AND (
          SELECT wake_at FROM knell_rows WHERE topic_id = (SELECT id FROM t) AND lane = $6 AND wake_at < 'infinity'
            AND wake_at BETWEEN least($5, statement_timestamp()) - interval '1 s' AND $5
          ORDER BY wake_at DESC LIMIT 1) IS NULL)";

// The schema in which the search_path finds knell's tables, or NULL.
inline constexpr const char* schema_reached = R"((
          SELECT nspname FROM pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('knell_format'))))";

// Why a crash would lose a commit, or NULL. A table can be published unless it is unlogged, and the function
// that says so reads the server's cache, whereas a query of pg_class would need a plan.
inline constexpr const char* cause_of_loss = R"(CASE WHEN current_setting('fsync') = 'off' THEN 'fsync is off'
          WHEN NOT pg_relation_is_publishable(to_regclass('knell_rows')) THEN 'knell_rows is unlogged'
          WHEN NOT pg_relation_is_publishable(to_regclass('knell_topics')) THEN 'knell_topics is unlogged' END)";

// A condition that is true, unless `is_required` and a crash would lose the commit. Plain SQL cannot raise an
// error, so a cast then fails with the cause in its message.
inline std::string keeps_writes(const std::string& is_required) {
  return "('knell refuses a write that a crash would lose: ' || CASE WHEN " + is_required + " THEN " +
         cause_of_loss + " END)::integer IS NULL";
}

inline void replace_all(std::string& sql, std::string_view name, std::string_view text) {
  for (std::size_t at = 0; (at = sql.find(name, at)) != std::string::npos; at += text.size())
    sql.replace(at, name.size(), text);
}

// Replaces these names, given that $1 is the kind and $2 is the topic:
//   :topic    a table `t` of one row, with the format's `version` and the topic's `id` and `revision`
//   :place    the number with which a revision is mixed
//   :columns  a row's columns up to its payload
inline std::string expanded(std::string sql) {
  replace_all(sql, ":topic", R"((SELECT f.version, id, revision # :place AS revision
        FROM knell_format f LEFT JOIN knell_topics ON kind = $1 AND topic = $2))");
  replace_all(sql, ":place", place_of_topics);
  replace_all(sql, ":columns", "key, version, lease, lane, wake_at, state, due, parked, wants, body");
  return sql;
}

// It sets the topic's row to the revision $4 and the body $5, if its revision is $3 and :guard holds.
//
// A new topic takes its id from the random revision, and never one that is in use. A sequence would start
// again where knell_rows has been restored or replicated without knell_topics, and the topic would adopt
// another's rows. The ids from 2^30 up are clear of those that older formats counted from 1.
inline constexpr const char* with_topic_written = R"(
      WITH t AS MATERIALIZED :topic, written AS (
        INSERT INTO knell_topics AS old (id, kind, topic, revision, body)
        SELECT drawn, $1, $2, $4 # :place, $5 FROM t, CAST(($4 >> 1) % 1073741824 + 1073741824 AS integer) drawn
        WHERE :guard AND NOT EXISTS (SELECT FROM knell_topics WHERE id = drawn)
          AND drawn IS DISTINCT FROM (SELECT min(topic_id) FROM knell_rows WHERE topic_id >= drawn)
        ON CONFLICT (kind, topic) DO UPDATE SET revision = excluded.revision, body = excluded.body
        WHERE old.revision # :place = $3
        RETURNING true
      ) )";

inline constexpr const char* from_topic_row = R"(
      FROM (SELECT f.version, revision # :place AS revision, identity # :place AS identity, body,
                   current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AS reads_a_snapshot
            FROM knell_format f LEFT JOIN knell_topics ON kind = $1 AND topic = $2) t)";

// In these two, `r` is the row of each key in $3, or NULLs. The first leaves the payloads out unless $4.
inline constexpr const char* from_keys = R"(
      FROM :topic t
      LEFT JOIN unnest($3) WITH ORDINALITY AS asked (key, position) ON true
      LEFT JOIN LATERAL (
        SELECT :columns, CASE WHEN $4 THEN payload ELSE '' END AS payload
        FROM knell_rows WHERE topic_id = t.id AND key = asked.key LIMIT 1) r ON true)";
inline constexpr const char* from_keys_locked = R"(
      FROM :topic t
      LEFT JOIN (SELECT * FROM unnest($3) WITH ORDINALITY AS a (key, position) ORDER BY key) asked ON true
      LEFT JOIN LATERAL (
        SELECT :columns, payload FROM knell_rows WHERE topic_id = t.id AND key = asked.key FOR UPDATE) r ON true)";

// The server plans a statement for one row in a fraction of the time that it takes for a batch.
enum class write_form { insert, update, batch };

// The start of a WITH clause that inserts one row if `guard` holds, up to the word RETURNING.
inline std::string with_row_inserted(const char* guard) {
  return std::string(R"(
      WITH t AS MATERIALIZED :topic, written AS (
        INSERT INTO knell_rows (topic_id, :columns, payload)
        SELECT t.id, $8, $4, $9, $10, $11, $12, $13, $14, nullif($15, ''), $16, $17 FROM t WHERE t.id IS NOT NULL AND )") +
         guard + " ON CONFLICT (topic_id, key) DO NOTHING RETURNING";
}

// Returns a WITH clause that gives rows the version $4, and whose table `written` has their keys.
//
// A batch looks each row up in a subquery that the planner cannot flatten, and then changes the row by its
// ctid. With a plain join and stale statistics, the planner would read the whole topic. A batch takes its
// inserts in key order and its updates in key order, which makes a deadlock rare. The store's own connections
// retry after one.
inline std::string with_rows_written(write_form form) {
  const std::string key_and_hint =
      std::string(" key, CASE WHEN ") + hint_is_news + " THEN pg_notify('knell', $7) END) ";
  if (form == write_form::insert) return with_row_inserted(":guard") + key_and_hint;
  if (form == write_form::update) {
    return R"(
      WITH t AS MATERIALIZED :topic, written AS (
        UPDATE knell_rows
        SET version = $4, lease = $9, lane = $10, wake_at = $11, state = $12, due = $13, parked = $14,
            wants = nullif($15, ''), body = $16, payload = CASE WHEN $19 THEN $17 ELSE payload END
        WHERE topic_id = (SELECT id FROM t WHERE :guard) AND key = $8 AND version = $18 RETURNING)" +
           key_and_hint;
  }
  return std::string(R"(
      WITH t AS MATERIALIZED :topic, given AS MATERIALIZED (
        SELECT t.id, g.*
        FROM t, unnest($8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)
             AS g (key, lease, lane, wake_at, state, due, parked, wants, body, payload, version, has_new_payload)
        WHERE t.id IS NOT NULL AND (SELECT true FROM t WHERE :guard)
        ORDER BY key
      ), inserted AS (
        INSERT INTO knell_rows (topic_id, :columns, payload)
        SELECT id, key, $4, lease, lane, wake_at, state, due, parked, nullif(wants, ''), body, payload
        FROM given WHERE version = 0
        ON CONFLICT (topic_id, key) DO NOTHING
        RETURNING key
      ), unchanged AS MATERIALIZED (
        SELECT g.*, r.address
        FROM given g, LATERAL (
          SELECT ctid AS address FROM knell_rows
          WHERE topic_id = g.id AND key = g.key AND version = g.version FOR UPDATE) r
        WHERE g.version <> 0
      ), updated AS (
        UPDATE knell_rows r
        SET version = $4, lease = g.lease, lane = g.lane, wake_at = g.wake_at, state = g.state, due = g.due,
            parked = g.parked, wants = nullif(g.wants, ''), body = g.body,
            payload = CASE WHEN g.has_new_payload THEN g.payload ELSE r.payload END
        FROM unchanged g WHERE r.ctid = g.address AND r.version = g.version
        RETURNING r.key
      ), written AS MATERIALIZED (
        SELECT key, (SELECT pg_notify('knell', $7) WHERE )") +
         hint_is_news + R"()
        FROM (TABLE inserted UNION ALL TABLE updated) changed
      ) )";
}

// Adds the parameters from $3 on for with_rows_written(), and returns the form that takes them. Only a batch
// can skip a locked row.
write_form add_write(parameter_list auto& values, topic_revision known, row_version version, const hint& news,
                     std::span<const row* const> rows, if_locked locked) {
  const bool is_batch = rows.size() != 1 || locked != if_locked::wait;
  const auto add = [&](auto... fields) {
    ((is_batch ? values.add_each(rows, fields) : values.add(std::invoke(fields, rows.front()))), ...);
  };
  values.add(known).add(version).add(news.wake).add(news.in).add(news.text());
  add([](const row* each) { return bytea{each->key}; }, &row::lease, &row::in, &row::wake_at, &row::state,
      &row::due, &row::parked, &row::wants, [](const row* each) { return bytea{each->body}; },
      [](const row* each) { return each->writes_payload() ? bytea{each->payload} : bytea{}; });
  if (!is_batch && rows.front()->version == row_version::none) return write_form::insert;
  add(&row::version, &row::has_new_payload);
  return is_batch ? write_form::batch : write_form::update;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::postgres
