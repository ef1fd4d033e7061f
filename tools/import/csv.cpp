// Reads orders from separated values: CSV, and the tables that psql and mysql print. libcsv splits the
// fields.
#include <array>
#include <utility>
#include <vector>

#include <csv.h>

#include <knell/detail/format/percent_encode.hpp>

#include "import/lines.hpp"

namespace tool {
namespace {

using cells = std::vector<std::string>;

struct dialect {
  char separator;
  bool is_padded;  // the spaces around a field are layout
  bool has_quotes;
};

// One row, which may span lines.
class row_splitter {
 public:
  // A quote inside a plain field is text, as in the JSON that mysql prints. Once some field starts with a
  // quote, every quote must be right, or a stray one could swallow the rows that follow.
  row_splitter(dialect how, std::string_view first_line) {
    const bool is_quoted = how.has_quotes && starts_a_field_with_a_quote(first_line, how);
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, static_cast<unsigned char>(how.separator));
    csv_set_quote(&parser_, is_quoted ? '"' : '\0');
    csv_set_space_func(&parser_, how.is_padded ? is_a_space : is_nothing);
    csv_set_blk_size(&parser_, std::max<std::size_t>(first_line.size(), 4096));
  }
  row_splitter(const row_splitter&) = delete;
  row_splitter& operator=(const row_splitter&) = delete;
  ~row_splitter() { csv_free(&parser_); }

  cells fields;
  bool is_whole = false;

  // Each is false if a quote is misplaced.
  bool add(std::string_view line) {
    return csv_parse(&parser_, line.data(), line.size(), on_field, on_row, this) == line.size();
  }
  bool end_of_file() { return csv_fini(&parser_, on_field, on_row, this) == 0; }

 private:
  static int is_a_space(unsigned char byte) { return byte == ' ' ? 1 : 0; }
  static int is_nothing(unsigned char /*byte*/) { return 0; }

  static bool starts_a_field_with_a_quote(std::string_view line, dialect how) {
    for (std::size_t at = line.find('"'); at != std::string_view::npos; at = line.find('"', at + 1)) {
      const std::size_t before = line.substr(0, at).find_last_not_of(how.is_padded ? " " : "");
      if (before == std::string_view::npos || line[before] == how.separator) return true;
    }
    return false;
  }

  static void on_field(void* text, std::size_t size, void* self) {
    static_cast<row_splitter*>(self)->fields.emplace_back(size == 0 ? "" : static_cast<const char*>(text),
                                                          size);
  }
  static void on_row(int /*ending*/, void* self) { static_cast<row_splitter*>(self)->is_whole = true; }

  csv_parser parser_{};
};

struct layout {
  dialect how;
  cells names;
  std::size_t key;
  std::size_t due;
  std::optional<std::size_t> payload;
};

// An empty row, a table's rule, or the count that psql and mysql put under a table.
bool is_decoration(std::string_view line, char separator) {
  line = trimmed(line);
  if (line.find_first_not_of(std::string(" \t\"") + separator) == std::string_view::npos) return true;
  if (separator == '|' && line.find_first_not_of("-+|") == std::string_view::npos) return true;
  if (line.find(separator) != std::string_view::npos) return false;
  return (line.starts_with('(') && (line.ends_with(" rows)") || line.ends_with(" row)"))) ||
         line.find(" row in set") != std::string_view::npos ||
         line.find(" rows in set") != std::string_view::npos;
}

std::optional<std::size_t> column_named(const cells& names, const std::string& wanted, std::size_t line) {
  const auto is_it = [&](const std::string& name) { return is_same_name(name, wanted); };
  if (std::ranges::count_if(names, is_it) > 1)
    refuse_file(line, "the header has two columns named " + knell::detail::in_quotes(wanted));
  const auto found = std::ranges::find_if(names, is_it);
  return found == names.end() ? std::nullopt : std::optional(static_cast<std::size_t>(found - names.begin()));
}

// The header decides the separator: it is the one that makes the two columns appear.
std::optional<layout> as_header(const line_reader& lines, const file_options& options) {
  for (const char separator : {',', ';', '\t', '|'}) {
    row_splitter header({separator, true, true}, lines.text);
    if (!header.add(lines.text) || !header.end_of_file()) continue;
    const auto key = column_named(header.fields, options.key_column, lines.number);
    const auto due = column_named(header.fields, options.due_column, lines.number);
    if (!key || !due) continue;
    const auto payload =
        column_named(header.fields, options.payload_column.value_or("payload"), lines.number);
    if (options.payload_column && !payload)
      refuse_file(lines.number,
                  "the header has no column " + knell::detail::in_quotes(*options.payload_column));
    const bool is_padded = lines.text.find(std::string{separator, ' '}) != std::string::npos ||
                           lines.text.find(std::string{' ', separator}) != std::string::npos;
    // Neither psql's aligned table nor mysql quotes anything.
    const bool has_quotes = options.format != "mysql" && (!is_padded || separator != '|');
    return layout{{separator, is_padded, has_quotes}, std::move(header.fields), *key, *due, payload};
  }
  return std::nullopt;
}

layout find_header(line_reader& lines, const file_options& options) {
  constexpr std::size_t most_title_lines = 50;
  const std::size_t first = lines.number;
  const std::string first_text(trimmed(lines.text));
  do {
    if (std::optional<layout> found = as_header(lines, options)) return std::move(*found);
  } while (lines.number < first + most_title_lines && lines.next());
  refuse_file(first, "no header has the columns " + knell::detail::in_quotes(options.key_column) + " and " +
                         knell::detail::in_quotes(options.due_column) +
                         "; name yours with --key-column and --due-column. The file was read as separated "
                         "values, and starts " +
                         knell::detail::in_quotes(first_text));
}

// What `mysql --batch` writes for a backslash, a tab, a line feed and a NUL.
std::string without_mysql_escapes(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '\\' && i + 1 < text.size();
    const std::size_t known = is_escape ? std::string_view("tn0").find(text[++i]) : std::string_view::npos;
    plain += known != std::string_view::npos ? std::array{'\t', '\n', '\0'}.at(known) : text[i];
  }
  return plain;
}

// Where a file may be mysql's, a backslash could be either an escape or itself.
std::string value_of(const std::string& cell, const layout& columns, const file_options& options) {
  const bool may_be_mysqls =
      options.format == "mysql" ||
      (options.format == "auto" && (columns.how.separator == '\t' || columns.how.separator == '|'));
  if (may_be_mysqls && (cell == "NULL" || cell == "\\N")) return {};
  if (!may_be_mysqls || columns.how.separator != '\t' || cell.find('\\') == std::string::npos) return cell;
  if (options.format == "mysql") return without_mysql_escapes(cell);
  throw failure(
      exit_code::bad_input,
      "a backslash is ambiguous between tabs; pass --format mysql if it is an escape, or else --format csv");
}

text_row to_row(std::size_t line, cells fields, const layout& columns, const file_options& options) {
  while (fields.size() > columns.names.size() && fields.back().empty()) fields.pop_back();
  if (fields.size() != columns.names.size()) {
    throw failure(exit_code::bad_input, "it has " + std::to_string(fields.size()) +
                                            " fields, and the header has " +
                                            std::to_string(columns.names.size()));
  }
  const auto cell = [&](std::size_t at) { return value_of(fields[at], columns, options); };
  text_row row{line, cell(columns.key), cell(columns.due),
               columns.payload ? std::optional(cell(*columns.payload)) : std::nullopt};
  if (trimmed(row.key) != row.key)
    throw failure(exit_code::bad_input, "the key " + knell::detail::in_quotes(row.key) +
                                            " starts or ends with a space; if it should, import JSON Lines");
  if (const std::size_t exponent = row.key.find("E+");
      exponent != std::string::npos && row.key.find_first_not_of("0123456789.,") == exponent && exponent > 0)
    throw failure(exit_code::bad_input, "a spreadsheet has rounded the key to " +
                                            knell::detail::in_quotes(row.key) +
                                            "; format that column as text");
  return row;
}

// Leaves `lines` at the row's last line. Empty if a quote is misplaced.
std::optional<cells> next_row(line_reader& lines, dialect how) {
  const std::size_t first = lines.number;
  row_splitter row(how, lines.text);
  for (std::size_t bytes = lines.text.size(); row.add(lines.text); bytes += lines.text.size()) {
    if (row.is_whole) return std::move(row.fields);
    if (bytes > most_row_bytes)
      refuse_file(first, "the row is longer than the limit of 2 MiB; is a quote left open?");
    if (!lines.next()) return row.end_of_file() ? std::optional(std::move(row.fields)) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void read_csv(line_reader& lines, const file_options& options, const row_sink& sink) {
  const layout columns = find_header(lines, options);
  while (lines.next()) {
    if (is_decoration(lines.text, columns.how.separator)) continue;
    const std::size_t line = lines.number;
    std::optional<cells> fields = next_row(lines, columns.how);
    if (!fields) {
      sink.refuse(
          line, "a quote is misplaced or left open; quote the whole field, and double the quotes inside it");
      continue;
    }
    std::optional<text_row> row;
    try {
      row = to_row(line, std::move(*fields), columns, options);
    } catch (const failure& error) {
      sink.refuse(line, error.what());
    }
    if (row) sink.take(*row);
  }
}

}  // namespace tool
