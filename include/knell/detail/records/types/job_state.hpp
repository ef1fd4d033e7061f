// The states of a job. They are apart from job.hpp because handler.hpp, which that includes, may bring in the
// waits on a job.
#pragma once

#include <string>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// `exhausted` and `withdrawn` are final. So is `accepted`, unless the contractor backs out.
enum class job_state { searching, offered, accepted, exhausted, withdrawn };

[[nodiscard]] inline std::string to_string(job_state value) {
  switch (value) {
    case job_state::searching: return "searching";
    case job_state::offered: return "offered";
    case job_state::accepted: return "accepted";
    case job_state::exhausted: return "exhausted";
    case job_state::withdrawn: return "withdrawn";
  }
  return "invalid";
}

}  // namespace knell::inline KNELL_DETAIL_ABI
