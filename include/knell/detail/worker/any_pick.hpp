// The parameter type that accepts a user's `pick` function.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include <knell/detail/worker/any_handler.hpp>
#include <knell/job.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct any_pick : any_handler<job, pick_result> {
  using plain_form = std::function<std::optional<std::string>(const job&)>;
  using any_handler::any_handler;

  any_pick(any_handler same) noexcept : any_handler(std::move(same)) {}

  // Accepts an object that is not callable itself, but converts to a function that returns a contractor.
  template <std::convertible_to<plain_form> Convertible>
    requires(!std::constructible_from<any_handler, Convertible>)
  any_pick(Convertible call) : any_handler([&]() -> plain_form { return std::move(call); }()) {}
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
