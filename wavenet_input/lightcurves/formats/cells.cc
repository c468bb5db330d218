#include "wavenet_input/lightcurves/formats/cells.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <unordered_map>

namespace feedline::wavenet_input {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

class Cutter {
 public:
  Cutter(Bytes text, char separator) : text_(text), separator_(separator) {
    stops_[uint8_t(separator)] = stops_[uint8_t('\n')] = stops_[uint8_t('#')] = true;
    stops_[uint8_t('\t')] |= separator == ' ';
  }

  void Run(int64_t width, Buffer& rows, Buffer& cells) {
    for (int64_t line = 0, total = 0; at_ < text_.size(); ++line, ++at_) {
      Row row{int64_t(at_), 0, line, total, 0, 0};
      at_ = PastSpaces(at_);
      if (At(at_) == '\n') continue;
      const bool comment = Bytes("#%/!\\").find(At(at_ + (At(at_) == '"'))) != Bytes::npos;
      do {
        std::optional<Cell> cell = At(at_) == '"' ? Quoted() : std::nullopt;
        if (cell) {
          const auto inside = text_.substr(cell->start, cell->end - cell->start);
          const auto breaks = std::count(inside.begin(), inside.end(), '\n');
          if (breaks && comment) {
            at_ = cell->start - 1;
            cell.reset();
          } else {
            line += breaks;
          }
        }
        cells.Push(Trimmed(cell ? *cell : Bare(row.cells + 1 >= width)));
        ++row.cells;
      } while (NextCell());
      row.end = at_;
      row.doubtful = comment || line != row.line ||
                     std::none_of(text_.begin() + row.start, text_.begin() + row.end, IsDigit);
      total += row.cells;
      rows.Push(row);
    }
  }

 private:
  char At(size_t i) const { return i < text_.size() ? text_[i] : '\n'; }
  bool IsSpace(char c) const { return c == ' ' || (c == '\t' && separator_ != '\t'); }

  size_t PastSpaces(size_t i) const {
    while (IsSpace(At(i))) ++i;
    return i;
  }

  Cell Trimmed(Cell cell) const {
    while (cell.start < cell.end && IsSpace(text_[cell.start])) ++cell.start;
    while (cell.start < cell.end && IsSpace(text_[cell.end - 1])) --cell.end;
    return cell;
  }

  bool StartsRemark(size_t i) const {
    if (At(i) != '#' || At(i + 1) != ' ' || !i || !IsSpace(text_[i - 1])) return false;
    while (i && IsSpace(text_[i - 1])) --i;
    return i && IsDigit(text_[i - 1]);
  }

  std::optional<Cell> Quoted() {
    size_t close = text_.find('"', at_ + 1);
    while (close != Bytes::npos && At(close + 1) == '"') close = text_.find('"', close + 2);
    if (close == Bytes::npos) return {};
    const size_t next = separator_ == ' ' ? close + 1 : PastSpaces(close + 1);
    if (!stops_[uint8_t(At(next))] || At(next) == '#') return {};
    return Cell{int64_t(std::exchange(at_, next) + 1), int64_t(close)};
  }

  Cell Bare(bool last) {
    const size_t start = at_;
    size_t i = start;
    for (;; ++i) {
      while (i < text_.size() && !stops_[uint8_t(text_[i])]) ++i;
      if (At(i) != '#' || (last && StartsRemark(i))) break;
    }
    at_ = At(i) == '#' ? std::min(text_.find('\n', i), text_.size()) : i;
    return {int64_t(start), int64_t(i)};
  }

  // Moves to the start of the row's next cell, or else to the end of its line.
  bool NextCell() {
    if (At(at_) == '\n') return false;
    at_ = PastSpaces(at_ + 1);
    if (separator_ != ' ') return true;
    if (StartsRemark(at_)) at_ = std::min(text_.find('\n', at_), text_.size());
    return At(at_) != '\n';
  }

  const Bytes text_;
  const char separator_;
  bool stops_[256] = {};
  size_t at_ = 0;
};

// Each of these is a double exactly.
constexpr double kPowersOfTen[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

bool TakeSign(Bytes& text) {
  const bool negative = !text.empty() && text[0] == '-';
  text.remove_prefix(negative || (!text.empty() && text[0] == '+'));
  return negative;
}

// Takes the digits at the start, and appends them to `value`, which may wrap around.
Bytes TakeDigits(Bytes& text, uint64_t& value) {
  size_t count = 0;
  for (; count < text.size() && IsDigit(text[count]); ++count) {
    value = 10 * value + (text[count] - '0');
  }
  const Bytes digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

}  // namespace

void Cut(Bytes text, char separator, int64_t width, Buffer& rows, Buffer& cells) {
  Cutter(text, separator).Run(width, rows, cells);
}

std::optional<double> PlainNumber(Bytes cell, char mark) {
  if (cell.empty()) return NAN;
  const bool negative = TakeSign(cell);
  uint64_t mantissa = 0;
  const Bytes whole = TakeDigits(cell, mantissa);
  Bytes fraction;
  if (!cell.empty() && cell[0] == mark) {
    cell.remove_prefix(1);
    fraction = TakeDigits(cell, mantissa);
  }
  const size_t digits = whole.size() + fraction.size();
  int64_t exponent = -int64_t(fraction.size());
  if (!cell.empty() && (cell[0] == 'e' || cell[0] == 'E')) {
    cell.remove_prefix(1);
    const bool downward = TakeSign(cell);
    uint64_t written = 0;
    const size_t count = TakeDigits(cell, written).size();
    if (!count || count > 9) return {};
    exponent += downward ? -int64_t(written) : int64_t(written);
  }
  if (!digits || !cell.empty()) return {};
  double value;
  if (digits <= 19 && mantissa <= uint64_t{1} << 53 && std::abs(exponent) <= 22) {
    // One operation on two exact doubles rounds correctly.
    value = exponent < 0 ? mantissa / kPowersOfTen[-exponent] : mantissa * kPowersOfTen[exponent];
  } else {
    // With no decimal mark in it, the locale has no say.
    const auto text = std::string(whole).append(fraction) + 'e' + std::to_string(exponent);
    value = std::strtod(text.c_str(), nullptr);
  }
  return negative ? -value : value;
}

void Encode(Bytes text, const Cell* cells, size_t count, int64_t* codes, Buffer& firsts) {
  std::unordered_map<Bytes, int64_t> known;
  Bytes previous;
  for (size_t i = 0; i < count; ++i) {
    const Bytes cell = text.substr(cells[i].start, cells[i].end - cells[i].start);
    if (i && cell == previous) {
      codes[i] = codes[i - 1];
      continue;
    }
    const auto [entry, added] = known.try_emplace(previous = cell, known.size());
    if (added) firsts.Push<int64_t>(i);
    codes[i] = entry->second;
  }
}

}  // namespace feedline::wavenet_input
