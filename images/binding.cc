// The module feedline.images._native. Its stub file documents the functions.

#include <map>
#include <vector>

#include "core/python.h"
#include "images/kernels/orientation.h"
#include "images/kernels/program.h"

namespace feedline::images {
namespace {

using namespace python;

[[noreturn]] void RaiseFault(const Fault& fault, const std::vector<int64_t>& rows) {
  const auto array = Array<int64_t>::Empty(rows.size());
  std::copy(rows.begin(), rows.end(), array.data());
  Raise("feedline.images._errors", "NativeFault",
        Build("isO", int(fault.kind), fault.text.c_str(), array.get()));
}

// Fills a structure of function pointers from an array of their addresses.
template <typename Functions>
Functions FunctionsAt(PyObject* object) {
  const Array<uint64_t> addresses(object);
  Require(addresses.size() * sizeof(uint64_t) == sizeof(Functions),
          "the functions differ in number");
  return Load<Functions>(reinterpret_cast<const char*>(addresses.data()));
}

Ref NewCodecs(PyObject* arguments) {
  PyObject *jpeg, *deflate;
  Unpack(arguments, "OO", &jpeg, &deflate);
  auto codecs = std::make_unique<Codecs>();
  try {
    if (jpeg != Py_None) codecs->jpeg.emplace(FunctionsAt<libjpeg::Functions>(jpeg));
  } catch (const Fault& fault) {
    RaiseFault(fault, {});
  }
  if (deflate != Py_None) codecs->deflate = FunctionsAt<DeflateFunctions>(deflate);
  return Wrap(std::move(codecs));
}

std::vector<Operation> ToOperations(PyObject* list) {
  std::vector<Operation> operations;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    int kind;
    PyObject* object;
    unsigned long long stream, coin;
    double chance;
    Unpack(PyList_GET_ITEM(list, i), "iOKdK", &kind, &object, &stream, &chance, &coin);
    Require(kind >= 0 && kind <= Operation::kChannelsFirst, "no such operation");
    Require(kind != Operation::kChannelsFirst || i + 1 == PyList_GET_SIZE(list),
            "planes come last");
    const Array<double> numbers(object);
    operations.push_back({Operation::Kind(kind),
                          {numbers.data(), numbers.data() + numbers.size()},
                          stream,
                          chance,
                          coin});
  }
  return operations;
}

void SetInput(Job& job, PyObject* input) {
  if (PyBytes_Check(input)) {
    job.file = {PyBytes_AS_STRING(input), size_t(PyBytes_GET_SIZE(input))};
    return;
  }
  PyArrayObject* const array = AsArray(input);
  Require(PyArray_Check(input) && PyArray_NDIM(array) == 3 && PyArray_ISCARRAY_RO(array) &&
              (PyArray_TYPE(array) == NPY_UINT8 || PyArray_TYPE(array) == NPY_FLOAT32),
          "an image is bytes, or a contiguous array of uint8 or float32");
  const npy_intp* const sizes = PyArray_DIMS(array);
  CheckSize(sizes[0], sizes[1], sizes[2], Fault::kUnfit);
  const Shape shape = {int(sizes[0]), int(sizes[1]), int(sizes[2]),
                       PyArray_TYPE(array) == NPY_FLOAT32};
  job.input = View::Over(PyArray_BYTES(array), shape);
}

// Returns `rows` images of one shape as an array.
Ref ToArray(Buffer& memory, size_t rows, Shape shape, bool planes) {
  npy_intp sizes[] = {npy_intp(rows), shape.height, shape.width, shape.channels};
  if (planes) std::rotate(sizes + 1, sizes + 3, sizes + 4);
  PyArray_Dims dims = {sizes, 4};
  const Ref flat = ArrayFrom(memory, shape.is_float ? NPY_FLOAT32 : NPY_UINT8);
  return Ref(PyArray_Newshape(AsArray(flat.get()), &dims, NPY_CORDER));
}

constexpr size_t kAbsent = -1;

// Returns for each row the first that has the very same input and seed, and so the same result.
std::vector<size_t> Origins(PyObject* inputs, const Array<int64_t>& seeds, bool has_given) {
  std::map<std::pair<PyObject*, int64_t>, size_t> firsts;
  std::vector<size_t> origins(seeds.size(), kAbsent);
  for (size_t row = 0; row < origins.size(); ++row) {
    PyObject* const input = PyTuple_GET_ITEM(inputs, row);
    if (input == Py_None) continue;
    origins[row] = has_given ? row : firsts.try_emplace({input, seeds[row]}, row).first->second;
  }
  Require(size_t(std::count(origins.begin(), origins.end(), kAbsent)) < origins.size(),
          "every image is absent");
  return origins;
}

// Fills in the shapes of the rows that are repeated or absent, and returns whether all agree.
bool CompleteShapes(const std::vector<size_t>& origins, std::vector<Shape>& shapes) {
  Shape blank = shapes[*std::min_element(origins.begin(), origins.end())];
  const bool agree = std::all_of(origins.begin(), origins.end(), [&](size_t origin) {
    return origin == kAbsent || shapes[origin] == blank;
  });
  if (!agree) blank.height = blank.width = 1;
  for (size_t row = 0; row < shapes.size(); ++row) {
    shapes[row] = origins[row] == kAbsent ? blank : shapes[origins[row]];
  }
  return agree;
}

// Returns the same number of moves for each row. The spare ones are zeros.
Ref MovesOf(const std::vector<Job>& jobs, const std::vector<size_t>& origins) {
  size_t most = 0;
  for (const Job& job : jobs) most = std::max(most, job.plan.moves.size());
  Buffer memory;
  for (const size_t origin : origins) {
    std::vector<Move> moves = origin == kAbsent ? std::vector<Move>() : jobs[origin].plan.moves;
    moves.resize(most);
    std::copy(moves.begin(), moves.end(), memory.Extend<Move>(most));
  }
  return ArrayFrom(memory, NPY_FLOAT64);
}

Ref RunProgram(PyObject* arguments) {
  PyObject *codecs, *list, *inputs, *seeds_object, *given_object;
  Unpack(arguments, "OO!O!OO", &codecs, &PyList_Type, &list, &PyTuple_Type, &inputs, &seeds_object,
         &given_object);
  const size_t rows = PyTuple_GET_SIZE(inputs);
  const Array<int64_t> seeds(seeds_object);
  const Array<double> given(given_object);
  Require(rows && seeds.size() == rows && given.size() % rows == 0, "the rows differ");
  const size_t each = given.size() / rows;
  std::vector<Operation> operations = ToOperations(list);
  const bool planes = !operations.empty() && operations.back().kind == Operation::kChannelsFirst;
  Program program(Unwrap<Codecs>(codecs), std::move(operations));

  const std::vector<size_t> origins = Origins(inputs, seeds, each);
  std::vector<Job> jobs(rows);
  std::vector<Shape> shapes(rows);
  std::vector<Buffer> memory;
  std::vector<int64_t> foreign;
  size_t row = 0, per_block = 1;
  try {
    for (row = 0; row < rows; ++row) {
      if (origins[row] == row) SetInput(jobs[row], PyTuple_GET_ITEM(inputs, row));
    }
    GilRelease release;
    for (row = 0; row < rows; ++row) {
      try {
        if (origins[row] != row) continue;
        program.Prepare(jobs[row], seeds[row], {given.data() + each * row, each});
        shapes[row] = jobs[row].plan.shape();
      } catch (const Fault& fault) {
        if (fault.kind != Fault::kForeign) throw;
        foreign.push_back(row);
      }
    }
    if (foreign.empty() && CompleteShapes(origins, shapes)) per_block = rows;
    const auto place = [&](size_t at) {
      return memory[at / per_block].data() + at % per_block * shapes[at].bytes();
    };
    for (row = 0; foreign.empty() && row < rows; ++row) {
      const size_t size = shapes[row].bytes();
      if (row % per_block == 0) memory.emplace_back().Extend<char>(per_block * size);
      if (origins[row] == kAbsent) {
        std::memset(place(row), 0, size);
      } else if (origins[row] != row) {
        std::memcpy(place(row), place(origins[row]), size);
      } else {
        View out = View::Over(place(row), shapes[row]);
        out.is_batch = true;
        program.Run(jobs[row], out);
      }
    }
  } catch (const Fault& fault) {
    RaiseFault(fault, {int64_t(row)});
  }
  if (!foreign.empty()) RaiseFault({Fault::kForeign, ""}, foreign);
  Ref blocks(PyList_New(0));
  for (size_t i = 0; i < memory.size(); ++i) {
    Append(blocks, ToArray(memory[i], per_block, shapes[i], planes));
  }
  return Build("OO", blocks.get(), MovesOf(jobs, origins).get());
}

Ref ReadOrientation(PyObject* arguments) {
  PyObject* file;
  Unpack(arguments, "S", &file);
  return Build("i", Orientation({PyBytes_AS_STRING(file), size_t(PyBytes_GET_SIZE(file))}));
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.images._native",
                      {Function<NewCodecs>("new_codecs"), Function<RunProgram>("run"),
                       Function<ReadOrientation>("orientation")});
}

}  // namespace feedline::images
