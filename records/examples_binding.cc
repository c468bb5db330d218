// The module feedline.records._examples_native. Its stub file documents the functions.

#include <list>
#include <vector>

#include "core/python.h"
#include "records/kernels/encoder.h"
#include "records/kernels/framing.h"
#include "records/kernels/outline.h"
#include "records/kernels/parser.h"
#include "records/kernels/survey.h"
#include "records/kernels/tensor.h"
#include "records/kernels/wire.h"
#include "records/python_payloads.h"

namespace feedline::records {
namespace {

using namespace python;

ColumnSpec ToSpec(PyObject* tuple) {
  PyObject *name, *defaults;
  int kind, feature_list, width, joined;
  long long count, minimum, maximum;
  Unpack(tuple, "SipLiLLOp", &name, &kind, &feature_list, &count, &width, &minimum, &maximum,
         &defaults, &joined);
  Require(kind >= int(Kind::kBytes) && kind <= int(Kind::kInt64), "no such kind");
  ColumnSpec spec{std::string(BytesView(name).get()),
                  Kind(kind),
                  bool(feature_list),
                  count,
                  width,
                  minimum,
                  maximum,
                  defaults != Py_None,
                  {},
                  joined && Kind(kind) == Kind::kBytes};
  if (spec.has_default) {
    Require(PyList_Check(defaults), "defaults come as a list");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(defaults); ++i) {
      spec.default_values.emplace_back(BytesView(PyList_GET_ITEM(defaults, i)).get());
    }
  }
  return spec;
}

Ref NewParser(PyObject* arguments) {
  PyObject *list, *names;
  int exhaustive;
  Unpack(arguments, "O!pO!", &PyList_Type, &list, &exhaustive, &PyList_Type, &names);
  std::vector<ColumnSpec> specs;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    specs.push_back(ToSpec(PyList_GET_ITEM(list, i)));
  }
  std::vector<FeatureName> left_out;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); ++i) {
    PyObject* name;
    int feature_list;
    Unpack(PyList_GET_ITEM(names, i), "Sp", &name, &feature_list);
    left_out.push_back({std::string(BytesView(name).get()), bool(feature_list)});
  }
  return Wrap(std::make_unique<Parser>(std::move(specs), exhaustive, std::move(left_out)));
}

Ref ValuesOf(Buffer& values, bool strings) {
  if (strings) return BytesArray(values.as<Bytes>(), values.size() / sizeof(Bytes));
  return ArrayFrom(values, NPY_UINT8);
}

Ref ColumnsOf(const Parser& parser, std::vector<Column> columns) {
  Ref result(PyList_New(0));
  const auto splits = [](Buffer& from) {
    return from.size() ? ArrayFrom(from, NPY_INT64) : None();
  };
  for (size_t c = 0; c < columns.size(); ++c) {
    Column& column = columns[c];
    const ColumnSpec& spec = parser.specs()[c];
    Ref values = ValuesOf(column.values, spec.kind == Kind::kBytes && !spec.joined);
    if (spec.joined) values = Build("OO", values.get(), splits(column.offsets).get());
    Append(result, Build("OOO", values.get(), splits(column.value_splits).get(),
                         splits(column.step_splits).get()));
  }
  return result;
}

Ref Parse(PyObject* arguments) {
  PyObject *handle, *payloads;
  Unpack(arguments, "OO", &handle, &payloads);
  const Parser& parser = Unwrap<Parser>(handle);
  const Records records(payloads);
  return ColumnsOf(parser, records.Run([&](auto& views) { return parser.Parse(views); }));
}

Ref ParseVisited(PyObject* arguments) {
  PyObject *handle, *visit;
  Py_ssize_t rows;
  Unpack(arguments, "OnO", &handle, &rows, &visit);
  const Parser& parser = Unwrap<Parser>(handle);
  for (const ColumnSpec& spec : parser.specs()) {
    if (spec.kind == Kind::kBytes && !spec.joined) return None();
  }
  std::unique_ptr<ParsingVisitor> made = parser.NewVisitor(rows);
  ParsingVisitor& visitor = *made;
  const Ref owner = Wrap<storage::Visitor>(std::move(made));
  if (Ref(PyObject_CallOneArg(visit, owner.get())).get() != Py_True) return None();
  return ColumnsOf(parser, visitor.TakeColumns());
}

Ref ParseTensorMessages(PyObject* arguments) {
  PyObject* payloads;
  int dtype, field, wire, width;
  Unpack(arguments, "Oiiii", &payloads, &dtype, &field, &wire, &width);
  Require(width > 0 && width <= (wire == kVarint ? 8 : 16), "no dtype has this width");
  const bool strings = wire == kDelimited;
  const TensorType type{dtype, uint32_t(field), WireType(wire), strings ? sizeof(Bytes) : width};
  const Records records(payloads);
  Tensors tensors = records.Run([&](auto& views) { return ParseTensors(views, type); });
  return Build("OOO", ValuesOf(tensors.values, strings).get(),
               ArrayFrom(tensors.sizes, NPY_INT64).get(),
               ArrayFrom(tensors.ranks, NPY_INT64).get());
}

Ref SurveyRecords(PyObject* arguments) {
  PyObject* payloads;
  Unpack(arguments, "O", &payloads);
  const Records records(payloads);
  Ref result(PyList_New(0));
  for (const Sighting& seen : records.Run(Survey)) {
    Append(result,
           Build("OiinLLL", NewBytes(seen.name).get(), int(seen.feature_list), int(seen.kind),
                 Py_ssize_t(seen.first_row), static_cast<long long>(seen.occurrences),
                 static_cast<long long>(seen.fewest), static_cast<long long>(seen.most)));
  }
  return result;
}

Ref OutlineRecords(PyObject* arguments) {
  PyObject *payloads, *list;
  Unpack(arguments, "OO!", &payloads, &PyList_Type, &list);
  std::unordered_map<std::string, LargeFeature> large;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    PyObject* name;
    int kind;
    long long count;
    Unpack(PyList_GET_ITEM(list, i), "SiL", &name, &kind, &count);
    Require(count > 0 && count < 1LL << 48, "a piece has an impossible size");
    large[std::string(BytesView(name).get())] = {Kind(kind), count};
  }
  const Records records(payloads);
  Ref result(PyList_New(0));
  for (const auto& outline : records.Run([&](auto& views) { return Outlines(views, large); })) {
    Append(result, NewBytes(outline));
  }
  return result;
}

bool RiseWithin(const Array<int64_t>& bounds, size_t end) {
  const int64_t* first = bounds.data();
  return bounds.size() && first[0] >= 0 && std::is_sorted(first, first + bounds.size()) &&
         size_t(first[bounds.size() - 1]) <= end;
}

Ref EncodeColumns(PyObject* arguments) {
  PyObject* tuple;
  Py_ssize_t rows;
  Unpack(arguments, "O!n", &PyTuple_Type, &tuple, &rows);
  std::list<BytesView> views;
  std::list<Array<int64_t>> bounds;
  std::vector<FeatureColumn> columns;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) {
    PyObject *name, *data, *string_offsets, *row_splits;
    int kind;
    Unpack(PyTuple_GET_ITEM(tuple, i), "SiOOO", &name, &kind, &data, &string_offsets, &row_splits);
    const Bytes values = views.emplace_back(data).get();
    const auto& offsets = bounds.emplace_back(string_offsets);
    const auto& splits = bounds.emplace_back(row_splits);
    const size_t count = Kind(kind) == Kind::kBytes   ? offsets.size() - 1
                         : Kind(kind) == Kind::kFloat ? values.size() / 4
                                                      : values.size() / 8;
    Require(RiseWithin(offsets, values.size()) && RiseWithin(splits, count) &&
                splits.size() == size_t(rows) + 1,
            "a column's bounds do not fit its values");
    columns.push_back(
        {BytesView(name).get(), Kind(kind), values.data(), offsets.data(), splits.data()});
  }
  Buffer payload, framed, ends;
  ends.Push<int64_t>(0);
  {
    GilRelease release(rows > 1);
    for (Py_ssize_t row = 0; row < rows; ++row) {
      payload.Truncate(0);
      EncodeExample(columns, row, payload);
      Frame({payload.data(), payload.size()}, framed.Extend<char>(payload.size() + kFramingSize));
      ends.Push<int64_t>(framed.size());
    }
  }
  return Build("OO", ArrayFrom(framed, NPY_UINT8).get(), ArrayFrom(ends, NPY_INT64).get());
}

Ref PackVarints(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const Array<int64_t> values(object);
  Buffer packed;
  char* end = packed.Extend<char>(values.size() * kLongestVarint);
  for (size_t i = 0; i < values.size(); ++i) end = PutVarint(values[i], end);
  return NewBytes({packed.data(), size_t(end - packed.data())});
}

Ref UnpackVarints(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const BytesView packed(object);
  Buffer values;
  try {
    GilRelease release(packed.get().size() >= kBytesWorthReleasing);
    AppendPackedInt64(packed.get(), values);
  } catch (const Malformed&) {
    Raise("feedline.core", "DataError", Build("(s)", "its integers are malformed"));
  }
  return ArrayFrom(values, NPY_INT64);
}

}  // namespace

PyMODINIT_FUNC PyInit__examples_native() {
  return CreateModule("feedline.records._examples_native",
                      {
                          Function<EncodeColumns>("encode"),
                          Function<NewParser>("new_parser"),
                          Function<OutlineRecords>("outlines"),
                          Function<PackVarints>("pack_varints"),
                          Function<Parse>("parse"),
                          Function<ParseTensorMessages>("parse_tensors"),
                          Function<ParseVisited>("parse_visited"),
                          Function<SurveyRecords>("survey"),
                          Function<UnpackVarints>("unpack_varints"),
                      });
}

}  // namespace feedline::records
