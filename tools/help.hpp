// What --help says beyond the flags.
#pragma once

namespace tool::help {

inline constexpr const char* general = R"(Run `knell COMMAND --help` for a command's flags and an example.

A span is a whole number and a unit, such as 500ms, 30s, 15m, 2h or 1d, up to 3650d. `knell import --help`
lists the forms of a time. An empty argument is refused, since it may be an unset variable. The connection
flags apply to both stores of a copy. On Redis, finding the topics scans every key, which --topic avoids.

Results go to standard output, with times in UTC, and all else to standard error. A table percent-encodes what
is not UTF-8, is invisible or could control a terminal. In JSON, a value that is not UTF-8 has a second field,
named with _hex.

Exit codes:
  0  done                          3  no such store, topic, key or effect
  1  the store failed              4  refused: late, a conflict, no answer of yes, or a copy that is unsafe
  2  a bad flag or a bad file      5  `check` has found something)";

inline constexpr const char* stats = R"(Columns, and their names in JSON:
  BEHIND BY  oldest_overdue_seconds  how long the oldest record that needs a worker has waited for one
  PARKED     parked                  records that have a parked effect, or are corrupt
  RETRYING   retrying                records with an effect that has failed and will be tried again
  UNHANDLED  unhandled               records that wait for an instance with the right handler
  PAUSED     paused, paused_names    records that wait for a resume, and the paused names
  LIMITED    limited                 records that wait for each name's limit, and the throttled names
  RECORDS    records                 the records in each state
The interval is at least 100ms. A watch prints a store's error, and goes on.)";

inline constexpr const char* list =
    R"(With --happened, --name, --since or --until, each row is an entry of a history, and the default is every
state. Histories have no index, so that reads every record of those states, and cannot find one that has been
erased. A date alone means its start.

The CSV is UTF-8 with a byte order mark. So that a spreadsheet converts nothing, text is written as ="0071", or
after a ' if it is long or could be run as a formula. Where a cell cannot give its value back, a last column
such as payload_hex has the bytes.)";

inline constexpr const char* changes =
    R"(Give a KEY, --all, or filters, all of which a record must pass. Without a KEY, the records are counted and you
are asked. Only those are changed, and each is examined again as it is written. A commit takes 250, so after
an interruption, run it again.)";

inline constexpr const char* check = R"(What can lose a verdict:
  SQLite      a network file system
  PostgreSQL  fsync or full_page_writes off; synchronous_commit too weak for a synchronous standby; standbys of
              which none is synchronous; an unlogged table; rows with no topic; a publication without knell_topics
  MySQL       another engine than InnoDB; innodb_flush_log_at_trx_commit other than 1; innodb_doublewrite off or
              DETECT_ONLY. With a binary log: sync_binlog other than 1, an asynchronous replica, or a semi-
              synchronous wait that is not AFTER_SYNC, ends within an hour, or ends without a replica
  Redis       on any primary: an allkeys-* policy; no append-only file, or its first rewrite still running;
              appendfsync other than always; no-appendfsync-on-rewrite

What slows or stops the store:
  SQLite      another mode than WAL; a log of over 256 MiB
  PostgreSQL  a standby, or read-only by default; autovacuum off; a missing or invalid index; a snapshot that
              is old, or 100,000 transactions behind
  MySQL       read-only; binlog_format STATEMENT; a missing index; an old transaction
  Redis       over 90% of maxmemory in use; a replica

An SQL store must have knell's schema. What your user may not see is "Not checked", which leaves the exit code
as it is. A PostgreSQL role needs pg_read_all_stats. A MySQL user needs PROCESS, without which a server with a
binary log is taken to have replicas. In JSON, a line has kind (loss, slow or unknown), check, problem and remedy.)";

inline constexpr const char* importing =
    R"(The whole file is checked first, in a temporary SQLite file in TMPDIR. A bad row is reported with its line, up
to 20 of them, and nothing is imported. Two rows of one key must agree. A key that the store has with another
payload or deadline is in conflict: it stays as it is, the rest are imported, and the exit code is 4. If a new
key's deadline is older than the retention, nothing is imported, since that order may have been erased. The
schema is created if it is missing. With standard input, pass --yes or --dry-run.

Formats. Column names may be in any case, other columns are ignored, and a row whose state is a closed one is
refused. What `knell list` prints with --json or --csv is read exactly.
  csv    Commas, semicolons, tabs or |, under a header that may follow up to 50 title lines. Also the tables
         that psql and mysql print. A row labelled Total that has no deadline is left out.
  mysql  What `mysql --batch` prints, with its backslash escapes. NULL and \N are empty.
  jsonl  Objects: one after another, in an array, or in the one array of a reply such as {"data":[...]}. A key
         is a string or a whole number. A payload that is no string is kept as JSON, digit for digit, and null
         is empty. NaN is refused only in a field that is read.
  auto   JSON if the file starts with { or [, and otherwise csv, in which NULL and \N are empty between tabs
         or |. It refuses as ambiguous a backslash between tabs, and a payload such as '=1+1 that `list` did
         not write.
A spreadsheet's guards are removed, so ="0071" is the key 0071. A key that looks rounded, such as 1.2E+15 or
1234567890123450000, needs --exact-keys.

Times, here and in every flag, must be before the year 2200:
  2026-12-31T23:59:00Z    2026-12-31 23:59:00.5+01     2026/12/31 23:59 UTC    20261231235900
  31 Dec 2026 23:59       Dec 31, 2026 11:59 PM PST    Thu Dec 31 2026 23:59:00 GMT+0100
  31.12.2026 23:59        12/31/2026, 11:59:00 PM      never, or infinity
  1798761540              Unix time from 1973 on, in seconds, milliseconds or microseconds
Nothing is guessed. A time with no offset needs --zone, with which an abbreviation must agree. A local time
that the clocks skip is refused, as is one that they repeat, unless its abbreviation settles it. 01/02/2026
needs --date-order unless another row settles the order, and a year of two digits always does. A Unix time over
two years from now needs --unix-times. A date needs a time of day.)";

inline constexpr const char* copying =
    R"(At most one of the two stores takes writes at any moment, so instances may keep running:
  1. The source is fenced. It refuses requests and can still be read, and its workers take up nothing more.
     Running effects get two minutes to end.
  2. The rules and all records are copied exactly, so each effect keeps its idempotency key.
  3. Both stores are read again. If they agree, the target starts to serve.
If that is interrupted, the source stays fenced: run it again, or undo it.

The copy is refused, and the source stays in use, if the target is the source or has records of the topic, a
record is corrupt, a worker still holds one, or the stores differ afterwards. --undo refuses if the target has
changed since; with --force, what the target has taken is left behind.)";

}  // namespace tool::help
