// All that the tool prints: results on stdout, as a table, JSON Lines or CSV, and the rest on stderr.
//
// Invariant: no control character of a key, a payload or an error reaches either stream.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "request.hpp"

namespace tool {

using json = nlohmann::ordered_json;

// Sets a field to users' bytes. If they are not UTF-8, a field whose name ends in _hex has them exactly.
void set_bytes(json& object, const std::string& field, std::string_view bytes);

// "3 records", "1 record".
std::string counted(std::size_t count, const std::string& noun);

// With commas between them, or "-" if there are none.
std::string joined(const std::vector<std::string>& words);

void print_line(std::string_view text);
void print_json(const json& object);
void tell(std::string_view text);  // on stderr

// Prints the object with --json, and otherwise the sentence.
void print_result(const request& asked, const json& object, std::string_view sentence);

// Rows are objects with the same fields. A table is printed some hundreds of rows at a time.
class table {
 public:
  explicit table(const request& asked) noexcept : is_json_(asked.json), is_csv_(asked.csv) {}

  void add(const json& row);

  // Call it after the last row. `if_empty` is for a reader, and goes to stderr.
  void finish(std::string_view if_empty = {});

 private:
  void flush();

  bool is_json_;
  bool is_csv_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> waiting_;
};

// A bar with a rate. It is drawn only on a terminal, and only for work that takes a while.
class progress {
 public:
  progress() = default;
  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress() { clear(); }

  // `total` is 0 if it is not known.
  void show(std::string_view stage, std::size_t done, std::size_t total = 0);
  void clear() noexcept;

 private:
  using clock = std::chrono::steady_clock;

  std::string stage_;
  clock::time_point began_ = clock::now();  // of this stage
  clock::time_point drawn_at_ = began_;
  clock::time_point called_at_ = began_;
  bool is_drawn_ = false;
};

// Asks, unless --yes was given. Throws failure unless the answer is yes.
void confirm(const request& asked, const std::string& question);

}  // namespace tool
