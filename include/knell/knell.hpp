// Includes every part of knell that needs only the standard library, except the test helpers.
#pragma once

#include <knell/clock.hpp>
#include <knell/deadline.hpp>
#include <knell/handler.hpp>
#include <knell/job.hpp>
#include <knell/ledger.hpp>
#include <knell/offers.hpp>
#include <knell/pollable.hpp>
#include <knell/record.hpp>
#include <knell/scheduler.hpp>
#include <knell/state.hpp>
#include <knell/statistics.hpp>
#include <knell/store.hpp>
#include <knell/store/memory.hpp>
#include <knell/store/sql.hpp>
#include <knell/thread_driver.hpp>
#include <knell/tls_files.hpp>
#include <knell/wheel.hpp>
#include <knell/worker.hpp>
