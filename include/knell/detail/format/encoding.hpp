// How a record becomes a store's row, and back. This is part of the stored format.
//
// A row's body is the record's fields, then a checksum. The checksum also covers the key, state, due time and
// payload, which the row keeps beside the body. A state is stored as its to_string().
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/format/bytes.hpp>
#include <knell/detail/model/any_record.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::size_t checksum_size = 8;

inline std::string checksum(const row& stored, std::string_view payload, std::string_view fields) {
  const std::uint64_t columns = hash_of(stored.key, stored.state, stored.due, std::uint64_t{payload.size()});
  std::uint64_t sum = fnv1a(fields, fnv1a(payload, columns));
  std::string little_endian;
  for (; little_endian.size() < checksum_size; sum >>= 8U) little_endian += static_cast<char>(sum);
  return little_endian;
}

// Returns the stored names of all states of this kind of record. The states that are not final come first.
inline std::vector<std::string> state_names(std::string_view kind) {
  std::vector<std::string> names;
  const auto add = [&](const auto& states) {
    for (const auto each : states) names.push_back(to_string(each));
  };
  kind == deadline_record::kind ? add(deadline_record::states) : add(offer_record::states);
  return names;
}

// The payload is a separate argument because a row that updates an existing row need not carry it.
inline void encode(const any_record& record, std::string_view payload, row& stored) {
  record.visit([&](const auto& own) {
    stored.state = to_string(own.state);
    stored.due = own.due;
    stored.body = to_bytes(own);
  });
  stored.parked = record.owed().parked() > 0;
  stored.body += checksum(stored, payload, stored.body);
}

template <class Record>
std::optional<any_record> read_fields(const row& stored, std::string_view fields) {
  Record record;
  if (!from_bytes(fields, record)) return std::nullopt;
  record.due = stored.due;
  for (const auto state : Record::states) {
    record.state = state;
    if (to_string(state) == stored.state) return any_record(std::move(record));
  }
  return std::nullopt;
}

// Decodes without verifying the checksum, for a row that was read without its payload. The result must not be
// used to run a handler or to write the record.
inline std::optional<any_record> decode_unchecked(std::string_view kind, const row& stored) {
  if (stored.body.size() < checksum_size) return std::nullopt;
  const std::string_view fields(stored.body.data(), stored.body.size() - checksum_size);
  return kind == deadline_record::kind ? read_fields<deadline_record>(stored, fields)
                                       : read_fields<offer_record>(stored, fields);
}

// Returns nothing if the row is corrupt.
inline std::optional<any_record> decode(std::string_view kind, const row& stored) {
  if (stored.body.size() < checksum_size) return std::nullopt;
  const std::string_view fields(stored.body.data(), stored.body.size() - checksum_size);
  if (!stored.body.ends_with(checksum(stored, stored.payload, fields))) return std::nullopt;
  return decode_unchecked(kind, stored);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
