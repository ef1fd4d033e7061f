// The command line of `knell`: its commands and flags, and what becomes of an error. docs/tool.md is its
// manual.
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <knell/detail/base/error_text.hpp>
#include <knell/worker.hpp>

#include "commands/commands.hpp"
#include "help.hpp"
#include "request.hpp"

namespace tool {
namespace {

class command_line {
 public:
  command_line() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", KNELL_VERSION);
    app_.footer(help::general);
    add_looking();
    add_requests();
    add_changes();
    add_moving();
  }

  exit_code run(int argc, char** argv) {
    // The common flags may also come before the command.
    add_common(app_);
    refuse_empty_values({argv + 1, argv + argc});
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& asked) {
      app_.exit(asked);
      return exit_code::done;
    } catch (const CLI::ExtrasError&) {
      throw failure(exit_code::bad_input, unexpected(app_.remaining(true)) + " was not expected; see --help");
    } catch (const CLI::ParseError& error) {
      throw failure(exit_code::bad_input, std::string(error.what()) + "; see --help");
    }
    for (auto [value, variable] :
         {std::pair(&asked_.store, "KNELL_STORE"), std::pair(&asked_.target, "KNELL_TARGET_STORE")}) {
      const char* const set = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): there is one thread
      if (value->empty() && set != nullptr) *value = set;
    }
    const exit_code code = chosen_(asked_);
    if (!std::cout.flush()) throw failure(exit_code::failed, "the output cannot be written");
    return code;
  }

 private:
  using command = exit_code (*)(const request&);

  // Only a flag's name may be shown. Any other argument may be a store's address or, unquoted, a word of one.
  static std::optional<std::string> flag_in(const std::string& argument) {
    const std::size_t end = argument.starts_with("--") ? argument.find_first_of("=: ") : 2;
    return argument.starts_with('-') ? std::optional(argument.substr(0, end)) : std::nullopt;
  }

  static std::string unexpected(const std::vector<std::string>& extras) {
    for (const std::string& each : extras) {
      if (const std::optional<std::string> flag = flag_in(each)) return "the flag " + *flag;
    }
    return "an argument, which is not shown since it may hold a password,";
  }

  // An unset shell variable must not turn a filter into --all, or one store into the default one.
  static void refuse_empty_values(const std::vector<std::string>& arguments) {
    std::string before;
    for (std::size_t count = 1; const std::string& each : arguments) {
      const bool ends_at_sign = each.starts_with("--") && each.find('=') == each.size() - 1;
      if ((each.empty() && before != "--payload") || ends_at_sign) {
        const std::optional<std::string> flag = flag_in(ends_at_sign ? each : before);
        throw failure(exit_code::bad_input,
                      (flag ? "the argument after " + *flag : "argument " + std::to_string(count)) +
                          " is empty; is a variable unset?");
      }
      before = each;
      ++count;
    }
  }

  static CLI::Option* add_optional(CLI::App& to, const std::string& name, std::optional<std::string>& value,
                                   const std::string& help) {
    return to.add_option_function<std::string>(
        name, [&value](const std::string& given) { value = given; }, help);
  }

  void add_common(CLI::App& to) {
    const std::string group = "For every command";
    connection_options& how = asked_.connection;
    const auto add_file = [&](const std::string& name, std::filesystem::path& file, const std::string& help) {
      return to
          .add_option_function<std::string>(
              name, [&file](const std::string& given) { file = given; }, help)
          ->type_name("FILE");
    };
    for (CLI::Option* const each :
         {to.add_option("--store", asked_.store,
                        "An SQLite file, a libpq string, or a postgresql, mysql(s) or redis(s) URL; default: "
                        "$KNELL_STORE"),
          add_optional(to, "--topic", asked_.topic, "Default: the store's only topic"),
          to.add_option("--kind", asked_.kind, "For a topic that has both")
              ->check(CLI::IsMember({"ledger", "offers"})),
          to.add_flag("--json", asked_.json, "Print JSON Lines"),
          to.add_option("--timeout", how.timeout, "Of each call to the store; default: 1m"),
          add_file("--tls-ca", how.tls.ca_file, "The authorities, for mysqls:// and rediss://"),
          add_file("--tls-cert", how.tls.certificate_file, "The client's certificate, likewise"),
          add_file("--tls-key", how.tls.key_file, "Its key"),
          to.add_option("--tls-name", how.tls_name, "The name in a Redis server's certificate"),
          to.add_flag("--tls-any-name", how.tls_any_name,
                      "Verify only the authority of a MySQL server's certificate"),
          to.add_flag("--may-lose-writes", how.may_lose_writes,
                      "Write to a server that can lose what it has acknowledged"),
          to.add_option("--redis-prefix", how.redis_prefix, "Default: knell"),
          to.add_option("--sentinel", how.sentinels, "A Redis Sentinel's URL; repeat it for each")
              ->allow_extra_args(false)}) {
      each->group(group);
    }
  }

  CLI::App& add(const std::string& name, command does, const std::string& purpose, const std::string& example,
                const std::string& details = {}) {
    CLI::App& added = *app_.add_subcommand(name, purpose);
    added.footer(details + (details.empty() ? "" : "\n\n") + "Example:\n  knell " + name + ' ' + example);
    added.callback([this, does] { chosen_ = does; });
    add_common(added);
    return added;
  }

  void add_consent(CLI::App& to) {
    to.add_flag("--dry-run", asked_.dry_run, "Say what would change, and change nothing");
    to.add_flag("-y,--yes", asked_.yes, "Do not ask before a change to many records");
  }

  void add_time_flags(CLI::App& to) {
    to.add_option("--zone", asked_.times.zone, "Of times that name none: UTC, Europe/Berlin or +05:30");
    to.add_option("--date-order", asked_.times.date_order, "Of dates such as 01/02/2026")
        ->check(CLI::IsMember({"dmy", "mdy"}));
    to.add_flag("--unix-times", asked_.times.unix_times, "Numbers are Unix times, even years from now");
  }

  void add_looking() {
    add("topics", topics, "List the store's topics, with their rules", "--store orders.db");
    CLI::App& figures = add("stats", stats, "Show what the store holds, and how far behind it is",
                            "--watch --interval 5s", help::stats);
    figures.add_flag("--watch", asked_.watch, "Keep refreshing, without the counts of closed records");
    figures.add_option("--interval", asked_.interval, "Default: 2s");
    add_optional(add("show", show,
                     "Show one record, its history, and why it is not finished. Only --json shows values of "
                     "over 1,000 bytes whole",
                     "order-1 --topic orders"),
                 "KEY", asked_.which.key, "The record's key")
        ->required();
    CLI::App& records = add("list", list, "List records by state, or what happened to them",
                            "--happened done --name refund --since 1d --csv", help::list);
    records.add_option("--state", asked_.states, "A state, or all; default: the open ones")
        ->allow_extra_args(false)
        ->delimiter(',');
    add_optional(records, "--prefix", asked_.which.prefix, "Only the keys that start so");
    records
        .add_option("--happened", asked_.happened,
                    "List these entries of their histories, such as refused or dropped")
        ->allow_extra_args(false)
        ->delimiter(',');
    add_optional(records, "--name", asked_.which.name,
                 "Only the entries of this effect, payment or contractor");
    records.add_option("--since", asked_.since,
                       "Only the entries from this time or date on, or in this last span");
    records.add_option("--until", asked_.until, "Only the entries before it");
    add_time_flags(records);
    records.add_flag("--csv", asked_.csv, "Print CSV with the payloads, for a spreadsheet or for `import`");
    records.add_option("--limit", asked_.limit, "At most so many; default: all")
        ->check(CLI::Range(1, 1'000'000'000).description(""));
    add("parked", parked, "List the parked effects, grouped by name and error", "--topic orders");
    add("retrying", retrying, "List the effects that have failed and will be tried again, likewise",
        "--topic orders");
    add("check", check, "Look for what could lose a verdict or slow the store",
        "--store postgresql://db/shop", help::check)
        .add_option("--snapshot-age", asked_.snapshot_age,
                    "From when on a transaction is too old; default: 5m");
    add("schema", schema, "Print the SQL that creates knell's schema, without connecting",
        "--store postgresql:// | psql shop");
  }

  void add_requests() {
    CLI::App& opening = add("open", open, "Open an order, or a job", "order-1 --for 30m --payload '2 seats'");
    add_optional(opening, "KEY", asked_.which.key, "The new record's key")->required();
    opening.add_option("--until", asked_.until, "An order's deadline");
    opening.add_option("--for", asked_.from_now, "Its deadline, as a span from now: 30m, 2h or 1d");
    opening.add_option("--payload", asked_.payload, "Default: empty");
    add_time_flags(opening);
    CLI::App& settling =
        add("settle", settle, "Record a payment. One that is refused is refunded by the service",
            "order-1 transfer-77");
    add_optional(settling, "KEY", asked_.which.key, "The order's key")->required();
    settling.add_option("PAYMENT", asked_.payment, "The payment's id")->required();
    settling.add_option("--paid-at", asked_.paid_at, "When it was made; default: unknown");
    settling.add_flag("--dry-run", asked_.dry_run, "Give the verdict, and change nothing");
    add_time_flags(settling);
  }

  CLI::App& add_change(const std::string& name, command does, const std::string& purpose,
                       const std::string& example) {
    CLI::App& added = add(name, does, purpose, example, help::changes);
    CLI::Option* const key =
        add_optional(added, "KEY", asked_.which.key, "One record; without it, all that match");
    added.add_flag("--all", asked_.which.all, "Every record that the change applies to")->excludes(key);
    add_optional(added, "--prefix", asked_.which.prefix, "Only the keys that start so")->excludes(key);
    add_optional(added, "--due-before", asked_.which.due_before, "Only the deadlines before this time")
        ->excludes(key);
    add_time_flags(added);
    add_consent(added);
    return added;
  }

  void add_changes() {
    CLI::App& reviving = add_change("retry", retry, "Give parked effects a fresh set of attempts",
                                    "--name release --error timeout");
    CLI::App& dropping = add_change("drop", drop,
                                    "Give up parked effects for good or, with a KEY and a name, any that is "
                                    "not running. A last check then counts as unpaid",
                                    "order-1 --name notify");
    CLI::App& hurrying = add_change("run-now", run_now, "Make effects that wait for a retry due at once",
                                    "--name release --dry-run");
    for (CLI::App* const each : {&reviving, &dropping, &hurrying}) {
      add_optional(*each, "--name", asked_.which.name,
                   "Only the effects of this name, or last_check or pick");
      add_optional(*each, "--error", asked_.which.error, "Only the effects whose last error has this in it");
    }
    reviving.add_flag("--corrupt", asked_.corrupt, "Put a corrupt record that has been mended back to work")
        ->needs("KEY");
    dropping.add_flag("--corrupt", asked_.corrupt, "Erase a corrupt record")->needs("KEY");
    dropping
        .add_flag("--unhandled", asked_.unhandled, "Also effects of that name that have found no handler")
        ->needs("--name");
    dropping.add_flag("--retrying", asked_.retrying, "Also effects of that name that wait for a retry")
        ->needs("--name");
    add_optional(dropping, "--idempotency-key", asked_.which.idempotency_key,
                 "Only this effect; `show` has the keys")
        ->needs("KEY");
    CLI::App& renaming =
        add("rename", rename, "Give an effect or a reminder, and all that is owed under its name, a new name",
            "ship dispatch --topic orders");
    add_optional(renaming, "NAME", asked_.which.name, "Its name now, which is retired")->required();
    renaming.add_option("NEW", asked_.new_name, "The name under which the service declares its handler")
        ->required();
    add_consent(renaming);
    CLI::App& retiring =
        add("retire", retire, "Take an effect, a reminder or the last check out of a topic's rules",
            "ship --topic orders");
    add_optional(retiring, "NAME", asked_.which.name, "An effect's or a reminder's name, or last_check")
        ->required();
    retiring.add_flag("--undo", asked_.undo, "Bring a retired name back");
    retiring.add_flag(
        "--force", asked_.force,
        "Retire a name that the topic does not declare, such as one that only records of format 1 have");
    add_consent(retiring);
    for (CLI::App* const each :
         {&add("pause", pause, "Hold an effect back, on every instance", "release --topic orders"),
          &add("resume", resume, "Let a paused effect run again", "release --topic orders")}) {
      add_optional(*each, "NAME", asked_.which.name,
                   "An effect's or a reminder's name, or last_check or pick")
          ->required();
      add_consent(*each);
    }
    add_change("cancel", cancel, "Cancel open orders, or withdraw jobs", "--prefix sale-7/ --dry-run");
    CLI::App& extending =
        add_change("extend", extend, "Move deadlines that have not passed to a later time", "--all --for 2h");
    extending.add_option("--until", asked_.until, "The new deadline");
    extending.add_option("--for", asked_.from_now, "The new deadline, as a span from now: 30m, 2h or 1d");
  }

  void add_moving() {
    file_options& file = asked_.file;
    CLI::App& importing =
        add("import", import_orders, "Open orders from CSV or JSON. A repeat opens none twice",
            "open.csv --topic orders --key-column id --due-column expires_at --zone UTC", help::importing);
    importing.add_option("FILE", file.path, "With rows of up to 4 MiB; - is the standard input")->required();
    importing.add_option("--key-column", file.key_column, "The order's key; default: key");
    importing.add_option("--due-column", file.due_column, "Its deadline; default: due");
    add_optional(importing, "--time-column", file.time_column,
                 "The time of day, if the due column has only the date");
    add_optional(importing, "--payload-column", file.payload_column,
                 "Its payload; default: payload, or else none");
    importing.add_option("--due-after", file.due_after,
                         "Add this span to each time, as to a time of creation");
    importing
        .add_option("--where", file.where,
                    "Only the rows with COLUMN=VALUE, such as status=unpaid; repeat it for more")
        ->allow_extra_args(false);
    importing.add_flag("--exact-keys", file.exact_keys,
                       "Take keys that look rounded, or have spaces around them");
    importing.add_option("--encoding", file.encoding,
                         "As iconv names it, such as GBK or UTF-16; default: UTF-8");
    importing.add_option("--format", file.format, "mysql is what `mysql --batch` prints; default: auto")
        ->check(CLI::IsMember({"auto", "csv", "mysql", "jsonl"}));
    add_time_flags(importing);
    add_consent(importing);

    CLI::App& copying =
        add("copy", copy, "Move a topic to another store, and fence this one. Run it again to resume",
            "--store orders.db --topic orders --to postgresql://db/shop", help::copying);
    copying.add_option("--to", asked_.target, "The other store; default: $KNELL_TARGET_STORE");
    copying.add_flag("--undo", asked_.undo, "Fence the target, and put the source back in use");
    copying.add_flag("--force", asked_.force, "Undo although the target has changed, or without a target")
        ->needs("--undo");
    add_consent(copying);

    add("migrate", migrate,
        "Create the schema, or raise it to this release's format, which stops older releases",
        "--store postgresql://admin@db/shop")
        .add_flag("--print,--dry-run", asked_.dry_run,
                  "Only print the SQL that raises the format. It reads an SQLite file, but no server");
  }

  CLI::App app_{"Looks at and mends the records of knell's ledgers and offers. It never runs an effect.",
                "knell"};
  request asked_;
  command chosen_ = nullptr;
};

// The parser quotes what it cannot place, and that may be a store's address or, unquoted, a word of one.
std::string without_secrets(std::string message, const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const std::string value = argument.substr(argument.starts_with("--") ? argument.find('=') + 1 : 0);
    if (knell::detail::without_secrets(value) == value) continue;
    for (std::size_t at = 0; (at = message.find(value)) != std::string::npos;)
      message.replace(at, value.size(), knell::detail::hidden);
  }
  return message;
}

exit_code code_for(const std::exception& error) {
  if (const auto* const ours = dynamic_cast<const failure*>(&error)) return ours->code;
  if (dynamic_cast<const knell::copy_refused*>(&error) != nullptr) return exit_code::refused;
  return dynamic_cast<const std::logic_error*>(&error) != nullptr ? exit_code::bad_input : exit_code::failed;
}

}  // namespace
}  // namespace tool

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  return static_cast<int>(tool::command_line().run(argc, argv));
} catch (const std::exception& error) {
  const std::string message = tool::without_secrets(error.what(), {argv + 1, argv + argc});
  std::cerr << (message.starts_with("knell: ") ? "" : "knell: ") + knell::detail::without_controls(message) +
                   '\n';
  return static_cast<int>(tool::code_for(error));
}
