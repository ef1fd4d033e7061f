#include <chrono>
#include <optional>
#include <utility>

#include <knell/detail/stores/postgres/connection.hpp>
#include <knell/detail/stores/postgres/conninfo.hpp>
#include <knell/detail/stores/postgres/schema.hpp>
#include <knell/store/postgres.hpp>

#include "databases/database.hpp"

namespace tool {
namespace {

namespace postgres = knell::detail::postgres;

class on_postgres final : public database {
 public:
  on_postgres(std::string conninfo, knell::postgres_options options)
      : conninfo_(std::move(conninfo)), options_(std::move(options)) {}

  [[nodiscard]] std::string schema() const override { return knell::postgres_store::schema_sql(); }

  [[nodiscard]] std::string migration() const override {
    return "SET statement_timeout = 0;\n" + postgres::migration();
  }

  bool has_schema() override {
    if (!postgres::look_around(connection(), "", limit()).has_schema) return false;
    postgres::check_format(read(postgres::select_time.sql));
    return true;
  }

  std::unique_ptr<knell::store> open(purpose why) override {
    knell::postgres_options options = options_;
    options.may_lose_writes = options.may_lose_writes || !changes_records(why);
    return std::make_unique<knell::postgres_store>(conninfo_, options);
  }

  std::vector<knell::detail::topic_id> topics() override {
    const postgres::result found = read("SELECT kind, topic FROM knell_topics ORDER BY kind, topic");
    std::vector<knell::detail::topic_id> all(static_cast<std::size_t>(found.rows()));
    for (int at = 0; knell::detail::topic_id & each : all) {
      each = {std::string(found.bytes(at, 0)), std::string(found.bytes(at, 1))};
      ++at;
    }
    return all;
  }

  // A role without pg_read_all_stats sees how many transactions another's snapshot is behind, but not its
  // age.
  std::vector<finding> check(knell::duration old_snapshot) override {
    const postgres::result found =
        read(R"(
        WITH RECURSIVE ours AS (SELECT * FROM pg_class WHERE oid = 'knell_rows'::regclass),
             used (id) AS (SELECT min(topic_id) FROM knell_rows UNION ALL
                           SELECT (SELECT min(topic_id) FROM knell_rows WHERE topic_id > id) FROM used WHERE id IS NOT NULL),
             indexes AS (SELECT relname, indisvalid FROM pg_index JOIN pg_class c ON c.oid = indexrelid
                         WHERE indrelid = 'knell_rows'::regclass)
        SELECT true, name, name || ' is off, so a crash can lose commits or corrupt the database.',
               'ALTER SYSTEM SET ' || name || ' = on; SELECT pg_reload_conf()'
        FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
        UNION ALL
        SELECT true, name, 'synchronous_commit is ' || setting || ', so a failover can lose the last verdicts.',
               'Set it to on, for the server, the database and the service''s role.'
        FROM pg_settings WHERE name = 'synchronous_commit'
          AND setting IN ('local', 'remote_write') AND current_setting('synchronous_standby_names') <> ''
        UNION ALL
        SELECT true, 'asynchronous_replication', 'No standby is synchronous, so a failover can lose the last verdicts.',
               'Set synchronous_standby_names, and promote only the synchronous standby.'
        WHERE current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)
        UNION ALL
        SELECT true, 'unlogged', relname || ' is unlogged, so a crash empties it.', 'ALTER TABLE ' || relname || ' SET LOGGED'
        FROM pg_class WHERE oid IN ('knell_rows'::regclass, 'knell_topics'::regclass) AND relpersistence <> 'p'
        UNION ALL
        SELECT true, 'rows_without_topic', 'knell_topics lacks the topic ' || id || ', so nothing reads or expires its rows.',
               'Restore knell_topics from where knell_rows came from, or delete the rows of that topic_id.'
        FROM used WHERE id IS NOT NULL AND id NOT IN (SELECT id FROM knell_topics)
        UNION ALL
        SELECT true, 'publication', 'The publication ' || pubname || ' has knell_rows without knell_topics, which names their topics.',
               'Add knell_topics to it, and refresh its subscriptions.'
        FROM pg_publication_tables, ours WHERE quote_ident(schemaname) = relnamespace::regnamespace::text
        GROUP BY pubname HAVING bool_or(tablename = 'knell_rows') AND NOT bool_or(tablename = 'knell_topics')
        UNION ALL
        SELECT false, 'read_only', 'This server takes no writes, so no order can be opened, paid or closed on it.',
               CASE WHEN pg_is_in_recovery() THEN 'Add the primary to the hosts in the connection string.'
                    ELSE 'Turn default_transaction_read_only off, for the server, the database and the service''s role.' END
        WHERE current_setting('transaction_read_only')::boolean
        UNION ALL
        SELECT false, 'autovacuum', 'Autovacuum is off for knell_rows, so polls slow down as dead rows gather.',
               'Turn it on, for the server and for the table.'
        FROM ours WHERE current_setting('autovacuum') = 'off' OR reloptions::text ~ 'autovacuum_enabled=(of|f|n|0)'
        UNION ALL
        SELECT false, 'missing_index', name || ' is missing or invalid, so some statements read the whole topic.',
               'Drop it if it exists, and create it CONCURRENTLY as `knell schema` shows it.'
        FROM unnest(ARRAY['knell_by_wake', 'knell_by_open_state', 'knell_by_rare_state', 'knell_by_parked', 'knell_by_wants']) name
        WHERE NOT EXISTS (SELECT FROM indexes WHERE indisvalid AND relname = name)
        UNION ALL
        SELECT false, 'old_snapshot', holder || ' holds a snapshot that is ' || age(horizon) || ' transactions old. Vacuum cannot remove '
               'what has changed since, so polls slow down.', remedy
        FROM (SELECT 'Process ' || pid, coalesce(backend_xmin, backend_xid), xact_start,
                     'End its transaction, or SELECT pg_terminate_backend(' || pid || ').'
              FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (datname = current_database() OR datname IS NULL)
                AND backend_type IS DISTINCT FROM 'autovacuum worker'
              UNION ALL
              SELECT 'The prepared transaction ' || quote_literal(gid), transaction, prepared, 'Commit it or roll it back.'
              FROM pg_prepared_xacts WHERE database = current_database()
              UNION ALL
              SELECT 'The replication slot ' || slot_name, xmin, NULL, 'Let its standby catch up, or drop the slot.'
              FROM pg_replication_slots) holders (holder, horizon, since, remedy)
        WHERE horizon IS NOT NULL AND (age(horizon) > 100000 OR since < clock_timestamp() - $1 * interval '1 ms'))",
             postgres::parameters().add(std::int64_t{old_snapshot / std::chrono::milliseconds(1)}));
    std::vector<finding> all;
    all.reserve(static_cast<std::size_t>(found.rows()));
    for (int at = 0; at < found.rows(); ++at) {
      all.push_back({found.integer(at, 0) != 0 ? finding::kind::loss : finding::kind::slow,
                     std::string(found.bytes(at, 1)), std::string(found.bytes(at, 2)),
                     std::string(found.bytes(at, 3))});
    }
    return all;
  }

 private:
  [[nodiscard]] knell::detail::time_limit limit() const {
    return knell::detail::time_limit(options_.timeout.get());
  }

  postgres::connection& connection() {
    return connection_ ? *connection_ : connection_.emplace(postgres::checked_conninfo(conninfo_), limit());
  }

  postgres::result read(const char* sql, const postgres::parameters& values = {}) {
    return connection().run({postgres::statement::access::reads, sql}, values, limit());
  }

  std::string conninfo_;
  knell::postgres_options options_;
  std::optional<postgres::connection> connection_;
};

}  // namespace

std::unique_ptr<database> postgres_database(const std::string& conninfo, knell::duration timeout,
                                            const connection_options& options) {
  return std::make_unique<on_postgres>(
      conninfo, knell::postgres_options{.timeout = timeout, .may_lose_writes = options.may_lose_writes});
}

}  // namespace tool
