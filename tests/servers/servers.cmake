# The tests that need a server are one program, which starts its own. Each ctest test below runs a group of its
# cases, picked by tag, so that they share one start.

add_executable(server_tests
  servers/backend.cpp servers/network_test.cpp servers/hints_test.cpp servers/history_test.cpp
  servers/postgres_test.cpp servers/postgres_in_place_test.cpp servers/postgres_borrowed_test.cpp
  servers/mysql_test.cpp servers/mysql_borrowed_test.cpp servers/migration_test.cpp servers/settings_test.cpp
  stores/joining_test.cpp servers/row_locks_test.cpp servers/locked_batches_test.cpp
  servers/sql_store_test.cpp servers/postgres_rights_test.cpp servers/postgres_guards_test.cpp servers/mysql_guards_test.cpp)
target_compile_definitions(server_tests PRIVATE KNELL_DOCS="${PROJECT_SOURCE_DIR}/docs")
target_link_libraries(server_tests PRIVATE test_support on_every_store order_history
  knell::sqlite knell::postgres knell::mysql knell::redis)

# server_group(SERVER NAME TAGS): SERVER is the test's KNELL_SERVER, and its label beside `server`.
function(server_group server name tags)
  add_test(NAME "${server}: ${name}" COMMAND server_tests "${tags}" --durations yes --filenames-as-tags)
  set_tests_properties("${server}: ${name}" PROPERTIES
    LABELS "server;${server}" ENVIRONMENT KNELL_SERVER=${server} COST 20
    FAIL_REGULAR_EXPRESSION "No test(s ran| cases matched)")
endfunction()

# lent_group(SERVER TAGS): the tests of borrowed connections again, through a sql_store.
function(lent_group server tags)
  server_group(${server} "through a sql_store" "${tags}")
  set_property(TEST "${server}: through a sql_store" APPEND PROPERTY ENVIRONMENT KNELL_LEND=sql)
endfunction()

set(untagged "~[.]")
foreach(tag IN ITEMS server direct hints fleet history postgres direct_postgres pooled redis cluster manual
                     degraded failover fork plans service service_on_a_server service_on_postgres
                     mysql mysql_flags mysql_plans deadlocks tool tool_on_sqlite tool_on_postgres tool_on_mysql tool_on_redis
                     migration_on_postgres migration_on_mysql migration_on_redis redis_failover mysql_failover
                     cluster_failover sql_store joining postgres_clients mysql_clients)
  string(APPEND untagged "~[${tag}]")
endforeach()

# A copy between stores depends on the server, but not on the route to it.
string(APPEND untagged "${not_above_a_store}")
set(without_copies "${untagged}~[#copy_test]")
if(KNELL_SANITIZED)
  set(untagged "${without_copies}")
endif()

set(common "the conformance suite and racing instances")
foreach(server IN ITEMS postgres redis)
  server_group(${server} "${common}" "${untagged}")
  server_group(${server} "hints and a replay and failures of the network" "[hints],[history],[server],[direct]")
endforeach()
server_group(postgres "its schema and the user's transactions" "[postgres],[direct_postgres],[joining]")
server_group(mysql "its schema and the user's transactions and failures of the network"
  "[mysql],[joining],[deadlocks],[server]~[one_trip]~[#hints_test]")

# These start no thread that the above do not.
if(NOT only_threaded)
  server_group(redis "its keys and settings and TLS" "[redis]")
  server_group(postgres "a standby that stalls" "[failover]~[rounds]")
  server_group(redis "full and demoted and failed over" "[degraded]")
  server_group(redis_cluster "moving slots and failover" "[cluster]")
  target_sources(server_tests PRIVATE servers/postgres_failover_test.cpp
    servers/redis_test.cpp servers/redis_tls_test.cpp servers/redis_cluster_test.cpp servers/redis_degraded_test.cpp)
endif()

# A sql_store starts no thread.
set(kills "")
if(NOT KNELL_SANITIZED)
  set(kills ",[fleet]four processes killed*")
  lent_group(pgbouncer "[sql_store],[joining]~[native],[#postgres_borrowed_test]~[native]~[direct_postgres]${kills}")
endif()
if(NOT only_threaded)
  foreach(server IN ITEMS postgres mysql)
    lent_group(${server} "[sql_store],[joining]~[native],[#${server}_borrowed_test]~[native]${kills}")
  endforeach()
endif()

# These run no code that the above do not, so they are left out under the sanitizers, which take long enough.
if(NOT KNELL_SANITIZED)
  server_group(pgbouncer "${common}" "${without_copies}")
  server_group(pgbouncer "hints and a replay and failures of the network" "[hints],[history],[server]")
  server_group(pgbouncer "its schema and the user's transactions" "[postgres],[pooled],[joining]")
  server_group(pgbouncer "four processes" "[fleet]")
  server_group(redis_cluster "${common}" "${without_copies}")
  server_group(redis_cluster "hints and a replay" "[hints],[history]")

  target_sources(server_tests PRIVATE servers/fork_test.cpp servers/manual_test.cpp servers/plans_test.cpp
    servers/fleet_test.cpp servers/fence_test.cpp servers/mysql_failover_test.cpp servers/redis_failover_test.cpp)
  target_compile_definitions(server_tests PRIVATE KNELL_MANUAL="${CMAKE_CURRENT_BINARY_DIR}/manual_")
  server_group(postgres "four processes through a failover" "[rounds]")
  server_group(redis "four processes through failovers" "[redis_failover]")
  server_group(redis_cluster "four processes through failovers" "[cluster_failover]")
  server_group(mysql "a promotion and a restart" "[mysql_failover]")
  server_group(mysql "${common}" "${untagged},[history]")
  server_group(mysql "its plans and the server's own settings" "[mysql_plans],[mysql_flags]")
  server_group(postgres "its plans and SQLite's" "[plans]")
  server_group(postgres "the tutorial's last program" "[tutorial]")
  foreach(server IN ITEMS postgres mysql redis)
    server_group(${server} "four processes" "[fleet]")
    server_group(${server} "fork" "[fork]")
    server_group(${server} "a migration that is cut short" "[migration_on_${server}]")
    server_group(${server} "the program of ${server}.md" "[manual]")
    if(DEFINED ENV{KNELL_OLIST_ORDERS})
      server_group(${server} "the Olist orders" "[olist]")
    endif()
  endforeach()
endif()

if(KNELL_EXAMPLES)
  target_sources(server_tests PRIVATE servers/order_service_test.cpp servers/clients_test.cpp)
  add_dependencies(server_tests order_service libpqxx connector_cpp soci sqlitecpp)
  target_compile_definitions(server_tests PRIVATE KNELL_ORDER_SERVICE="$<TARGET_FILE:order_service>"
    KNELL_CLIENT_PROGRAMS="$<TARGET_FILE_DIR:libpqxx>")
  server_group(postgres "the order service and other clients" "[service_on_a_server],[service_on_postgres],[postgres_clients]")
  server_group(mysql "the order service and other clients" "[service_on_a_server],[mysql_clients]")
  server_group(redis "the order service" "[service_on_a_server]")
  add_test(NAME "the order service on SQLite" COMMAND server_tests "[service]" --durations yes)
  set_tests_properties("the order service on SQLite" PROPERTIES
    LABELS examples FAIL_REGULAR_EXPRESSION "No test(s ran| cases matched)")
endif()
