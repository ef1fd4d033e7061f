// The SQL that creates the tables and views, and that raises either older format to the current one. Each is
// one statement, so it happens whole or not at all. docs/formats.md explains each column.
//
// Invariant, for all versions: the format is the `version` of the view knell_format. It is a view for three
// reasons: reading it adds no cost to a statement, a schema-only dump includes it, and replacing it waits for
// every statement that has read it.
// Invariant: knell_records gives a role no right that the tables deny it.
// Invariant: after a migration, no role has a right that it lacked in format 1.
#pragma once

#include <string>
#include <string_view>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::postgres {

// Whether a state is not final. The list must match the one in knell_by_open_state.
constexpr bool is_open_state(std::string_view state) noexcept {
  return state == "pending" || state == "searching" || state == "offered";
}

// The list must match the one in knell_by_rare_state. The states in which most records end are not indexed,
// because that would add three index entries for each record that is closed.
constexpr bool is_rare_state(std::string_view state) noexcept {
  return state == "cancelled" || state == "exhausted" || state == "withdrawn";
}

// Instances that start together take turns under this lock, and only the first changes anything.
inline constexpr const char* schema_lock = "461413641324";  // 'knell', in ASCII

inline constexpr const char* create_topics = R"(
  CREATE TABLE knell_topics (
    id       integer NOT NULL UNIQUE,
    kind     text    NOT NULL,
    topic    bytea   NOT NULL,
    revision bigint  NOT NULL,
    body     bytea   NOT NULL,
    PRIMARY KEY (kind, topic)
  );)";

// Every index except the primary key is partial, so the planner cannot choose one of them to look up a key.
inline constexpr const char* create_indexes = R"(
  ALTER TABLE knell_rows ADD PRIMARY KEY (topic_id, key);
  CREATE INDEX knell_by_wake ON knell_rows (topic_id, lane, wake_at) WHERE wake_at < 'infinity';
  CREATE INDEX knell_by_open_state ON knell_rows (topic_id, state, key) WHERE state IN ('pending', 'searching', 'offered');
  CREATE INDEX knell_by_parked ON knell_rows (topic_id, key) WHERE parked;
  CREATE INDEX knell_by_wants ON knell_rows (topic_id, wants, key) WHERE wants IS NOT NULL;)";

// Format 2 lacks this one. An operator may have created it concurrently, before the migration.
inline constexpr const char* create_rare_index = R"(
  CREATE INDEX IF NOT EXISTS knell_by_rare_state ON knell_rows (topic_id, state, key)
    WHERE state IN ('cancelled', 'exhausted', 'withdrawn');)";

// knell_records has no `version`, so every statement of format 1 fails on it, and then checks the format.
//
// A rule has the rights of its owner, and before PostgreSQL 15 so has a view. The functions in their
// conditions answer for the caller, so they let through only a role that could reach every row directly.
// The block must declare `drawn`, the schema's identity.
inline constexpr const char* create_views = R"(
  EXECUTE format('CREATE OR REPLACE VIEW knell_records WITH (%s) AS
      SELECT t.kind, t.topic, r.topic_id, r.key, r.state, r.due, r.lane, r.wake_at, r.lease, r.parked, r.wants, r.body, r.payload
      FROM knell_rows r JOIN knell_topics t ON t.id = r.topic_id %s', VARIADIC
    CASE WHEN current_setting('server_version_num')::integer >= 150000 THEN ARRAY['security_invoker', '']
    ELSE ARRAY['security_barrier', $where$
      WHERE has_table_privilege('knell_rows'::regclass, 'SELECT') AND NOT row_security_active('knell_rows'::regclass)
        AND has_table_privilege('knell_topics'::regclass, 'SELECT') AND NOT row_security_active('knell_topics'::regclass)$where$]
    END);
  CREATE OR REPLACE RULE knell_delete AS ON DELETE TO knell_records
    DO INSTEAD DELETE FROM knell_rows WHERE topic_id = OLD.topic_id AND key = OLD.key
      AND has_table_privilege('knell_rows'::regclass, 'DELETE') AND NOT row_security_active('knell_rows'::regclass);
  EXECUTE format('CREATE OR REPLACE VIEW knell_format AS SELECT 3 AS version, %s::bigint AS identity', drawn);)";

inline const std::string& create_schema() {
  static const std::string sql = std::string(R"(DO $$
DECLARE
  drawn bigint := random() * 9e18;
BEGIN
  PERFORM pg_advisory_xact_lock()") +
                                 schema_lock + R"();
  BEGIN
    CREATE VIEW knell_format AS SELECT 3 AS version;
  EXCEPTION WHEN duplicate_table THEN
    RETURN;
  END;
)" + create_topics + R"(
  CREATE TABLE knell_rows (
    topic_id integer     NOT NULL,
    lane     integer     NOT NULL,
    wake_at  timestamptz NOT NULL,
    due      timestamptz NOT NULL,
    version  bigint      NOT NULL CHECK (version > 0),
    lease    bigint      NOT NULL,
    parked   boolean     NOT NULL,
    key      bytea       NOT NULL,
    state    text        NOT NULL,
    wants    text,
    body     bytea       NOT NULL,
    payload  bytea       NOT NULL
  );)" + create_indexes + create_rare_index +
                                 create_views + "\nEND\n$$;\n";
  return sql;
}

// These objects would make the step from format 1 fail, or be dropped by it, or stop working after it. The
// server does not record which columns a trigger reads, so every trigger counts.
inline constexpr const char* refuse_dependents = R"(
  SELECT string_agg(DISTINCT replace(name, 'rule _RETURN on ', ''), ', ') INTO obstacles FROM (
    SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
    WHERE (refclassid = 'pg_type'::regclass AND refobjid = old.reltype AND deptype = 'n')
       OR (refclassid = 'pg_class'::regclass AND refobjid = old.oid
           AND refobjsubid IN (SELECT attnum FROM pg_attribute WHERE attrelid = old.oid AND attname IN ('kind', 'topic', 'wants'))
           AND (classid, objid) NOT IN (
             SELECT tableoid, oid FROM pg_constraint WHERE conrelid = old.oid AND contype IN ('p', 'n')
             UNION ALL
             SELECT tableoid, oid FROM pg_class WHERE relnamespace = old.relnamespace
               AND relname IN ('knell_by_wake', 'knell_by_state', 'knell_by_open_state', 'knell_by_parked', 'knell_by_wants')))
    UNION ALL SELECT pg_describe_object(tableoid, oid, 0) FROM pg_trigger WHERE tgrelid = old.oid AND NOT tgisinternal
    UNION ALL SELECT 'the inheritance of table ' || inhrelid::regclass FROM pg_inherits WHERE old.oid IN (inhrelid, inhparent)
    UNION ALL SELECT 'publication ' || pubname FROM pg_publication_tables
      WHERE tablename = old.relname AND quote_ident(schemaname) = old.relnamespace::regnamespace::text
    UNION ALL SELECT pg_describe_object('pg_subscription'::regclass, srsubid, 0) FROM pg_subscription_rel
      WHERE srrelid = old.oid) dependents (name);
  IF obstacles IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING MESSAGE = 'the migration would break what depends on knell_records: ' || obstacles
      || '; nothing has changed. Detach or drop each, migrate, and make it again for knell_rows and knell_topics';
  END IF;)";

// The table is altered and not copied, so that it keeps its grants, its policies and its storage settings.
// Every row is put in the timed lane of edition 0, from which the workers move it.
inline std::string split_the_table() {
  return std::string(R"(
  ALTER TABLE knell_records RENAME TO knell_rows;
  ALTER TABLE knell_rows NO FORCE ROW LEVEL SECURITY;)") +
         create_topics + R"(
  INSERT INTO knell_topics (id, kind, topic, revision, body)
    SELECT row_number() OVER (), kind, topic, (random() * 9e18)::bigint, decode('00', 'hex') FROM knell_rows GROUP BY kind, topic;
  CREATE FUNCTION knell_topic_id(text, bytea) RETURNS integer STABLE LANGUAGE sql
    AS 'SELECT id FROM knell_topics WHERE kind = $1 AND topic = $2';
  DROP INDEX IF EXISTS knell_by_wake, knell_by_state, knell_by_open_state, knell_by_parked, knell_by_wants;
  ALTER TABLE knell_rows DROP CONSTRAINT IF EXISTS knell_records_pkey, ALTER version DROP IDENTITY,
    ADD lane integer NOT NULL DEFAULT 4;
  ALTER TABLE knell_rows ALTER topic TYPE integer USING knell_topic_id(kind, topic),
    ALTER wants TYPE text USING nullif(wants, 'reminders');
  ALTER TABLE knell_rows DROP kind, ALTER lane DROP DEFAULT;
  ALTER TABLE knell_rows RENAME topic TO topic_id;
  DROP FUNCTION knell_topic_id;)" +
         create_indexes + R"(
  IF old.relforcerowsecurity THEN
    ALTER TABLE knell_rows FORCE ROW LEVEL SECURITY;
  END IF;
  ANALYZE knell_rows, knell_topics;)";
}

inline constexpr const char* copy_grants = R"(
  EXECUTE format('ALTER TABLE knell_topics OWNER TO %s; ALTER VIEW knell_records OWNER TO %1$s', old.relowner::regrole);
  FOR given IN SELECT * FROM aclexplode(old.relacl) WHERE grantee <> old.relowner LOOP
    EXECUTE format('GRANT %s ON knell_topics, knell_records TO %s %s', given.privilege_type,
                   CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END,
                   CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
  END LOOP;)";

// The default privileges of whoever migrates apply to what the migration creates.
inline constexpr const char* revoke_gains = R"(
  FOR given IN SELECT relname, acl.* FROM pg_class, aclexplode(relacl) acl
               WHERE oid IN ('knell_topics'::regclass, 'knell_records'::regclass) AND grantee <> relowner LOOP
    CONTINUE WHEN has_table_privilege(given.grantee, old.oid, given.privilege_type || ' WITH GRANT OPTION');
    EXECUTE format('REVOKE %s %s ON %I FROM %s CASCADE',
                   CASE WHEN has_table_privilege(given.grantee, old.oid, given.privilege_type) THEN 'GRANT OPTION FOR' END,
                   given.privilege_type, given.relname,
                   CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
  END LOOP;)";

// A policy that reads no column of knell_rows means the same on knell_topics. Any other lets its roles see
// the topics whose rows they see, and change none, because a topic's rules govern the hidden rows too. If a
// policy of knell_rows reads knell_topics, the topics stay visible, because the two would otherwise recurse.
inline constexpr const char* copy_policies = R"(
  IF old.relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = 'knell_topics'::regclass) THEN
    FOR given IN
      SELECT left(polname, 40) || '_' || row_number() OVER () AS name, polpermissive, command,
             (SELECT string_agg(CASE each WHEN 0 THEN 'PUBLIC' ELSE each::regrole::text END, ', ') FROM unnest(polroles) each) AS roles,
             CASE WHEN NOT reads_rows THEN sees WHEN command <> 'SELECT' THEN 'false'
                  WHEN bool_or(reads_topics) OVER () THEN 'true'
                  ELSE 'EXISTS (SELECT FROM knell_rows WHERE topic_id = knell_topics.id)' END AS sees,
             CASE WHEN NOT reads_rows THEN writes ELSE 'false' END AS writes
      FROM pg_policy p
      JOIN (VALUES ('r', 'SELECT'), ('a', 'INSERT'), ('w', 'UPDATE'), ('d', 'DELETE')) c (letter, command) ON polcmd::text IN (letter, '*'),
      LATERAL (SELECT pg_get_expr(polqual, polrelid), pg_get_expr(coalesce(polwithcheck, polqual), polrelid)) e (sees, writes),
      LATERAL (SELECT bool_or(refobjid = polrelid AND refobjsubid > 0) OR concat(sees, writes) ~ 'knell_(rows|topics)',
                      bool_or(refobjid = 'knell_topics'::regclass)
               FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid) d (reads_rows, reads_topics)
      WHERE polrelid = old.oid
    LOOP
      EXECUTE format('CREATE POLICY %I ON knell_topics AS %s FOR %s TO %s %s %s', given.name,
                     CASE WHEN given.polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, given.command, given.roles,
                     CASE WHEN given.command <> 'INSERT' THEN 'USING (' || given.sees || ')' END,
                     CASE WHEN given.command IN ('INSERT', 'UPDATE') THEN 'WITH CHECK (' || given.writes || ')' END);
    END LOOP;
    ALTER TABLE knell_topics ENABLE ROW LEVEL SECURITY;
    IF old.relforcerowsecurity THEN
      ALTER TABLE knell_topics FORCE ROW LEVEL SECURITY;
    END IF;
  END IF;)";

// A table that began in format 1 is known by `lane` coming after `payload`, which a dump preserves. Only
// there did a migration, and not the user, decide who may use knell_topics.
inline const std::string& migration() {
  static const std::string sql = std::string(R"(DO $$
DECLARE
  path      text := current_setting('search_path');
  patience  text := current_setting('lock_timeout');
  drawn     bigint := random() * 9e18;
  stored    integer;
  old       pg_class;
  obstacles text;
  given     record;
BEGIN
  -- Another instance's migration takes as long as the table needs.
  PERFORM set_config('lock_timeout', '0', true);
  PERFORM pg_advisory_xact_lock()") +
                                 schema_lock + R"();
  PERFORM set_config('lock_timeout', patience, true);
  stored := (SELECT version FROM knell_format);
  IF stored NOT IN (1, 2) THEN
    RETURN;
  END IF;
  -- Every other statement queues behind these locks, so the wait for them is bounded.
  PERFORM set_config('lock_timeout', CASE patience WHEN '0' THEN '10s' ELSE patience END, true);
  PERFORM set_config('search_path', relnamespace::regnamespace::text, true) FROM pg_class WHERE oid = 'knell_format'::regclass;
  LOCK TABLE knell_format;
  IF stored = 1 THEN
  LOCK TABLE knell_records;
  SELECT * INTO old FROM pg_class WHERE oid = 'knell_records'::regclass;)" +
                                 refuse_dependents + split_the_table() + R"(
  ELSE
    SELECT * INTO old FROM pg_class WHERE oid = 'knell_rows'::regclass;
    drawn := (SELECT identity FROM knell_format);
    ALTER TABLE knell_topics ALTER id DROP IDENTITY IF EXISTS;
  END IF;)" + create_rare_index + create_views +
                                 R"(
  IF stored = 1 THEN)" + copy_grants +
                                 R"(
  END IF;
  IF (SELECT attname FROM pg_attribute WHERE attrelid = old.oid AND attname IN ('lane', 'payload') ORDER BY attnum LIMIT 1) = 'payload' THEN)" +
                                 revoke_gains + copy_policies + R"(
  END IF;
  PERFORM set_config('search_path', path, true), set_config('lock_timeout', patience, true);
END
$$;
)";
  return sql;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::postgres
