# shellcheck shell=bash
# What a small PostgreSQL program costs to compile at -O2, beside a file that only includes asio.hpp. Each figure is
# the least CPU time of three compilations. KNELL_INCLUDE names another release's headers to measure instead.

need libasio-dev libpq-dev
program='#include <knell/knell.hpp>
#include <knell/store/postgres.hpp>
int main(int, char** words) {
  knell::postgres_store store{words[1]};
  knell::ledger orders{store, "orders"};
  orders.on(knell::state::expired, "release", [](const knell::effect&) {});
  const knell::thread_driver driver{orders};
  return !succeeded(orders.open("A", std::chrono::minutes(30))) || !succeeded(orders.settle("A", "1"));
}'

# milliseconds SOURCE [FLAG]
milliseconds() {
  local TIMEFORMAT='%3U %3S'
  for _ in 1 2 3; do
    time "${CXX:-c++}" -std=c++20 -O2 "-I${KNELL_INCLUDE:-${root:?}/include}" "-I$(pg_config --includedir)" "${@:2}" \
      -c -o /dev/null -x c++ - <<<"$1"
  done 2>&1 | awk '{ print int(1000 * ($1 + $2)) }' | sort -n | sed -n 1p
}

peer=$(milliseconds '#include <asio.hpp>')
row() { echo "| $1 | $2 | $((100 * $2 / peer))% |"; }
printf '| file | ms | of asio.hpp |\n|---|--:|--:|\n'
row 'including asio.hpp' "$peer"
row 'including knell/scheduler.hpp' "$(milliseconds '#include <knell/scheduler.hpp>')"
row 'the program, header-only' "$(milliseconds "$program")"
row 'the program, as knell::postgres compiles it' "$(milliseconds "$program" -DKNELL_SEPARATE_COMPILATION)"
