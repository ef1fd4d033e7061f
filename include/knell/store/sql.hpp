// A store that joins the transaction of any PostgreSQL or MySQL client, through one function that runs a
// statement. It needs no client library.
//
// Threads: the function is called only inside the user's calls, on the user's thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

enum class sql_dialect { postgres, mysql };  // their placeholders are $1 and ?

using sql_rows = std::vector<std::vector<std::string>>;

// Pass this to in() of a ledger or offers whose own store is a postgres_store or a mysql_store. It serves
// single requests, open_many, reads by key and complete. All else throws std::logic_error.
//
// The clock, the locks and the hints are those of a borrowed connection, and the timeouts are the client's. A
// result of the wrong shape throws store_error. On MySQL, it sets the session variable @knell_version, a
// record takes twice its size in max_allowed_packet, and find() locks, so a READ ONLY transaction needs
// peek().
class sql_store final : public store {
 public:
  // `run` binds the parameters as text, runs the statement, and returns its rows, or none if it has no
  // result. Parameters and cells are ASCII and never NULL. Whatever `run` throws reaches the caller
  // unchanged.
  sql_store(sql_dialect dialect,
            std::function<sql_rows(const std::string& sql, const std::vector<std::string>& parameters)> run);
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/sql/store.ipp>
#endif
