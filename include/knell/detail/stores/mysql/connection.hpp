// A connection to MySQL or MariaDB, either knell's own or one borrowed from the user. It runs statements, and
// turns failures into store_error.
//
// Invariant: session settings are changed, and statements are kept prepared, only on knell's own connections.
// Threads: one owner.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/mysql/connect.hpp>
#include <knell/detail/stores/mysql/fragments.hpp>
#include <knell/detail/stores/mysql/settings.hpp>
#include <knell/detail/stores/mysql/statement.hpp>
#include <knell/detail/stores/net/sockets.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

// Whether a statement changes rows. Outside a transaction, a statement that does so commits by itself.
enum class access { reads, writes };

class connection {
 public:
  explicit connection(MYSQL* theirs) noexcept : handle_(theirs, [](MYSQL* /*theirs*/) {}) {}

  // The session uses READ COMMITTED because REPEATABLE READ would lock the gaps between keys. One second is
  // the shortest lock timeout that MySQL allows. The rest undo defaults that a server may have. Each has a
  // statement of its own, because ProxySQL pins a session after a SET of several.
  explicit connection(const settings& how) : handle_(connect(how)), patience_(how.patience) {
    command(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        "SET SESSION autocommit = 1; SET SESSION innodb_lock_wait_timeout = 1; SET SESSION lock_wait_timeout "
        "= 1; "
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'; SET SESSION sql_safe_updates = "
        "0; "
        "SET SESSION sql_select_limit = 18446744073709551615; SET SESSION sql_big_selects = 1; SET SESSION "
        "unique_checks = 1; COMMIT AND NO CHAIN NO RELEASE");
  }

  std::size_t most_packet_bytes = 0;        // 0 until the server has been asked
  hindrance hindered_by = hindrance::none;  // as the server last said
  bool may_lose_writes = false;

  // After a failover, a new connection may reach the new primary.
  void check_may_write() {
    spent_ = spent_ || hindered_by == hindrance::read_only;
    mysql::check_may_write(hindered_by, may_lose_writes);
  }

  [[nodiscard]] MYSQL* handle() const noexcept { return handle_.get(); }
  [[nodiscard]] bool is_ours() const noexcept { return patience_ > std::chrono::seconds::zero(); }
  [[nodiscard]] unsigned long id() const noexcept { return mysql_thread_id(handle_.get()); }
  [[nodiscard]] steady_time asked() const noexcept { return asked_; }
  [[nodiscard]] bool has_timed_out() const noexcept { return has_timed_out_; }
  [[nodiscard]] bool spent() const noexcept { return spent_; }

  // A load balancer may drop an idle connection silently, and neither client library has a setting for
  // keepalives. So a connection that has been idle for a minute is not reused.
  [[nodiscard]] bool quiet() const {
    return std::chrono::steady_clock::now() - asked_ < std::chrono::minutes(1) &&
           is_quiet(socket_of(handle_.get()));
  }

  // A session with autocommit off counts as in a transaction, because its next statement begins one.
  [[nodiscard]] bool in_transaction() const noexcept {
    return has_status(SERVER_STATUS_IN_TRANS) || !has_status(SERVER_STATUS_AUTOCOMMIT);
  }

  [[nodiscard]] bool is_read_only() const noexcept { return has_status(SERVER_STATUS_IN_TRANS_READONLY); }

  // With CLIENT_FOUND_ROWS, an upsert counts a row as affected even if it left the row unchanged.
  [[nodiscard]] bool counts_only_changes() const noexcept {
    return (handle_->client_flag & CLIENT_FOUND_ROWS) == 0;
  }

  // On knell's own connections, a statement on one key is kept prepared. The SQL for many keys differs
  // with their number, so only the latest such statements are kept.
  result run(access does, const std::string& sql, const parameters& values = {}, std::size_t keys = 1) {
    begin_call();
    const auto last_id = handle_->insert_id;
    const scope_exit restore([&] { handle_->insert_id = last_id; });
    const auto known = prepared_.find(sql);
    if (known != prepared_.end()) return execute(known->second, does, values);
    statement made(handle_.get());
    if (!made.prepare(is_ours() ? sql : values.in_any_mode(sql)))
      fail_with(made.error_number(), made.error_text(), false);
    if (!is_ours() || keys == 0) return execute(made, does, values);
    if (keys > 1) make_room_for(sql, keys);
    return execute(prepared_.emplace(sql, std::move(made)).first->second, does, values);
  }

  // Runs `work` atomically, in a transaction of knell's own or under a savepoint in the user's transaction.
  void atomically(const std::function<void()>& work) {
    const bool is_nested = in_transaction();
    // A process that stalls inside the transaction holds its locks until the server closes the connection,
    // which by default takes hours. So wait_timeout is lowered until the transaction ends.
    const std::string begin =
        is_ours() ? "SET SESSION wait_timeout = " + std::to_string(patience_.count()) + "; " : "";
    const std::string end = is_ours() ? "; SET SESSION wait_timeout = DEFAULT" : "";
    command(is_nested ? "SAVEPOINT knell" : begin + "START TRANSACTION");
    is_in_ours_ = !is_nested;
    scope_exit undo([&] {
      const auto roll_back = [&] {
        command(is_nested ? "ROLLBACK TO knell" : "ROLLBACK AND NO CHAIN NO RELEASE" + end);
      };
      spent_ = (!is_lost_ && attempt(roll_back)) || spent_;
      is_in_ours_ = false;
    });
    work();
    command(is_nested ? "RELEASE SAVEPOINT knell" : "COMMIT AND NO CHAIN NO RELEASE" + end, !is_nested);
    undo.dismiss();
    is_in_ours_ = false;
  }

 private:
  // The server limits the number of statements for all its sessions together, and needs memory for each
  // parameter.
  static constexpr std::size_t most_batches = 48;
  static constexpr std::size_t most_batched_keys = 5 * most_keys_in_a_statement;

  void make_room_for(const std::string& sql, std::size_t keys) {
    batches_.emplace_back(sql, keys);
    for (batched_keys_ += keys; batches_.size() > most_batches || batched_keys_ > most_batched_keys;
         batches_.pop_front()) {
      prepared_.erase(batches_.front().first);
      batched_keys_ -= batches_.front().second;
    }
  }

  [[nodiscard]] bool has_status(unsigned flag) const noexcept { return (handle_->server_status & flag) != 0; }

  void begin_call() {
    if (!is_ours() && (handle_->status != MYSQL_STATUS_READY || is_set(mysql_more_results(handle_.get()))))
      fail<std::logic_error>("knell: the borrowed MySQL connection has results unread");
    asked_ = std::chrono::steady_clock::now();
    is_lost_ = false;
  }

  // Runs SQL that takes no parameters and returns no rows.
  void command(const std::string& sql, bool commits = false) {
    begin_call();
    const auto last_id = handle_->insert_id;
    const real_pause real(time_hold::kind::server);
    int code = mysql_real_query(handle(), sql.data(), sql.size());
    while (code == 0 && is_set(mysql_more_results(handle()))) code = mysql_next_result(handle());
    handle_->insert_id = last_id;
    if (code == 0) return;
    spent_ = spent_ || commits;
    fail_with(mysql_errno(handle()), mysql_error(handle()), commits);
  }

  result execute(statement& prepared, access does, const parameters& values) {
    const bool commits = does == access::writes && !in_transaction();
    result got;
    if (!prepared.run(values, got)) fail_with(prepared.error_number(), prepared.error_text(), commits);
    return got;
  }

  // The outcome of a commit is reported as unknown unless the server rejected it with a recognised error.
  [[noreturn]] void fail_with(unsigned number, const std::string& text, bool commits) {
    const auto code = static_cast<error_code>(number);
    is_lost_ = lost_the_connection(code);
    has_timed_out_ = is_lost_ && is_ours() && std::chrono::steady_clock::now() - asked_ >= patience_ * 0.9;
    // After a failover, a new connection may reach the new primary.
    spent_ = spent_ || is_lost_ || fault_of(code) == store_fault::read_only;
    std::string cause = has_timed_out_ ? "the call took longer than the timeout: " : "";
    cause.append(text).append(" (error ").append(std::to_string(number)).append(")");
    if (in_transaction() && !is_in_ours_ && !is_ours()) cause += "; roll the transaction back";
    throw server_error(code, cause,
                       commits && fault_of(code) == store_fault::unavailable &&
                           !is_among(code, {error_code::unknown_column, error_code::no_such_table}));
  }

  handle_owner handle_;
  std::chrono::seconds patience_{};  // zero on the user's connection
  std::map<std::string, statement> prepared_;
  std::deque<std::pair<std::string, std::size_t>> batches_;  // their SQL and number of keys, oldest first
  std::size_t batched_keys_ = 0;
  steady_time asked_;        // when the last call began
  bool is_in_ours_ = false;  // knell began the open transaction
  bool is_lost_ = false;     // the last call lost the connection
  bool has_timed_out_ = false;
  bool spent_ = false;
};

struct session {
  std::int64_t id;
  std::string command;
  std::int64_t seconds;  // for which it has been in its state
  std::string state;
};

// Lists a server's sessions. It avoids information_schema.processlist, which MySQL cannot fill while any
// session runs a statement that contains a four-byte character.
//
// Without the PROCESS privilege, the server silently leaves out the sessions of other users.
inline std::vector<session> list_sessions(connection& db) {
  std::vector<session> all;
  for (const auto& each : db.run(access::reads, "SHOW PROCESSLIST").rows)
    all.push_back({each.at(0).number, each.at(4).bytes, each.at(5).number, each.at(6).bytes});
  return all;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
