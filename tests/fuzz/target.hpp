// What every fuzz target has.
#pragma once

#include <cstdlib>
#include <iostream>
#include <string_view>

namespace fuzz {

// Each target defines it.
void try_input(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::cerr << "broken: " << promise << '\n';
  std::abort();
}

}  // namespace fuzz
