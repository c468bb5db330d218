// Cuts delimited text into cells, and reads the cells as numbers or as labels.

#ifndef FEEDLINE_WAVENET_INPUT_LIGHTCURVES_FORMATS_CELLS_H_
#define FEEDLINE_WAVENET_INPUT_LIGHTCURVES_FORMATS_CELLS_H_

#include <cstdint>
#include <optional>

#include "core/buffer.h"

namespace feedline::wavenet_input {

// Where a cell lies in the text, less its quotes and the spaces around it.
struct Cell {
  int64_t start, end;
};

struct Row {
  int64_t start, end;  // In the text, less the line feed.
  int64_t line;        // The line feeds before it.
  int64_t first_cell, cells;
  int64_t doubtful;  // 1 if it starts like a comment, has no digit, or takes several lines.
};

// Appends a Row for each line that is not blank, and a Cell for each of its cells.
//
// A space as the separator stands for any run of spaces and tabs. A cell in double quotes may hold
// separators and line feeds. A quote that is not closed at the end of a cell is an ordinary
// character. Once a row has `width` cells, " # " after a digit starts a remark, which is dropped.
void Cut(Bytes text, char separator, int64_t width, Buffer& rows, Buffer& cells);

// Returns the nearest double to a number such as -1.5e3 with this decimal mark, or NaN for an
// empty cell. Returns nothing for any other text.
std::optional<double> PlainNumber(Bytes cell, char mark);

// Numbers the different texts from 0 in the order in which they first appear. Writes each cell's
// number to `codes`, and appends the first cell of each text to `firsts` as an int64_t.
void Encode(Bytes text, const Cell* cells, size_t count, int64_t* codes, Buffer& firsts);

}  // namespace feedline::wavenet_input

#endif  // FEEDLINE_WAVENET_INPUT_LIGHTCURVES_FORMATS_CELLS_H_
