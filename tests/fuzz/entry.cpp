// Feeds a target from libFuzzer or, in an ordinary build, from each file of a folder.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "fuzz/target.hpp"

#ifdef KNELL_LIBFUZZER

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}

#else

int main(int argc, char** argv) {
  std::size_t tried = 0;
  for (const auto& each : std::filesystem::directory_iterator(argc == 2 ? argv[1] : "")) {
    std::cout << each.path() << '\n' << std::flush;
    std::ifstream file(each.path(), std::ios::binary);
    fuzz::try_input(std::string(std::istreambuf_iterator<char>(file), {}));
    ++tried;
  }
  return tried > 0 ? 0 : 1;
}

#endif
