// How a record or a topic's rules become a store's row, and back. This is part of the stored format.
//
// A row's body is its version, the record's fields, and a checksum. The checksum also covers the key, state,
// due time and payload, which the row keeps beside the body. A state is stored as its to_string().
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/detail/records/format/format_1.hpp>
#include <knell/detail/records/model/any_record.hpp>
#include <knell/detail/records/model/rule_book.hpp>
#include <knell/detail/records/types/bytes.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::size_t checksum_size = 8;

// The first two bytes are a zero written with a needless continuation, with which no body of format 1 starts.
// The third is the version.
inline constexpr std::string_view body_start{"\x80\x00\x03", 3};
static_assert(body_start.back() == body_format);

// Takes the start off a body, and returns its version. Returns 0 if that is not one that this code reads.
constexpr int take_format(std::string_view& fields) noexcept {
  if (!fields.starts_with(body_start.substr(0, 2))) return 1;
  const int version = fields.size() > 2 ? fields[2] : 0;
  if (version < 2 || version > body_format) return 0;
  fields.remove_prefix(body_start.size());
  return version;
}

inline bool is_current(const row& stored) noexcept { return stored.body.starts_with(body_start); }

inline std::string little_endian(std::uint64_t sum) {
  std::string bytes;
  for (; bytes.size() < checksum_size; sum >>= 8U) bytes += static_cast<char>(sum);
  return bytes;
}

inline std::string checksum(const row& stored, std::string_view payload, std::string_view fields) {
  const std::uint64_t columns = hash_of(stored.key, stored.state, stored.due, std::uint64_t{payload.size()});
  return little_endian(fnv1a(fields, fnv1a(payload, columns)));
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
    stored.body = to_bytes_after(body_start, own);
  });
  stored.parked = record.owed().parked() > 0;
  stored.body += checksum(stored, payload, stored.body);
}

template <class Record>
std::optional<any_record> read_fields(const row& stored, std::string_view fields) {
  Record record;
  record.due = stored.due;
  const int version = take_format(fields);
  if (version == 0 || !(version == 1 ? format_1::read(fields, record) : from_bytes(version, fields, record)))
    return std::nullopt;
  if (version < 3) record.hide_secrets();
  for (const auto state : Record::states) {
    if (to_string(state) != stored.state) continue;
    record.state = state;
    if (version == 1) format_1::recall_history(record);
    return any_record(std::move(record));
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

// Reads the body of a row that is not a record. Returns false if it is corrupt.
bool read_checked(const row& stored, auto&... values) {
  if (stored.body.size() < checksum_size) return false;
  std::string_view fields(stored.body.data(), stored.body.size() - checksum_size);
  if (!stored.body.ends_with(checksum(stored, stored.payload, fields))) return false;
  const int version = take_format(fields);
  return from_bytes(version, fields, values...);
}

inline std::string encode(const rule_book& book) {
  const std::string fields = to_bytes_after(body_start, book);
  return fields + little_endian(fnv1a(fields));
}

// Returns nothing if the row is corrupt. A body of one zero byte, which SQL can write, is an empty book.
inline std::optional<rule_book> decode(const topic_row& stored) {
  rule_book book;
  std::string_view fields = stored.body;
  if (stored.revision == topic_revision::none || fields == std::string_view("\0", 1)) return book;
  if (fields.size() < checksum_size) return std::nullopt;
  fields.remove_suffix(checksum_size);
  if (!stored.body.ends_with(little_endian(fnv1a(fields)))) return std::nullopt;
  const int version = take_format(fields);
  if (version < 2 || !from_bytes(version, fields, book)) return std::nullopt;
  return book;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
