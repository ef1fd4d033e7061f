// All of knell that needs only the standard library, except the test helpers.
#pragma once

#include <knell/clock.hpp>
#include <knell/deadline.hpp>
#include <knell/pollable.hpp>
#include <knell/scheduler.hpp>
#include <knell/state.hpp>
#include <knell/thread_driver.hpp>
#include <knell/wheel.hpp>
