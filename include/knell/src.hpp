// With KNELL_SEPARATE_COMPILATION defined in the whole program, include this in exactly one file. It compiles
// the bodies of the core, and of each store or rabbitmq.hpp whose header that file has included before it.
#pragma once

#ifndef KNELL_SEPARATE_COMPILATION
#error "knell/src.hpp needs KNELL_SEPARATE_COMPILATION, defined for every file that includes knell"
#endif

#include <knell/detail/driver/thread_driver.ipp>
#include <knell/detail/store/memory/store.ipp>
#include <knell/detail/worker/ledger.ipp>
#include <knell/detail/worker/offers.ipp>
#include <knell/detail/worker/statistics.ipp>

#ifdef KNELL_DETAIL_HAS_SQLITE
#include <knell/detail/store/sqlite/store.ipp>
#endif

#ifdef KNELL_DETAIL_HAS_POSTGRES
#include <knell/detail/store/postgres/store.ipp>
#endif

#ifdef KNELL_DETAIL_HAS_MYSQL
#include <knell/detail/store/mysql/store.ipp>
#endif

#ifdef KNELL_DETAIL_HAS_REDIS
#include <knell/detail/store/redis/store.ipp>
#endif

#ifdef KNELL_DETAIL_HAS_RABBITMQ
#include <knell/detail/rabbitmq/rabbitmq.ipp>
#endif
