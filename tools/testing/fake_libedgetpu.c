// A stand-in for libedgetpu, for tests only. It exports the documented symbols, and is a real
// delegate: it takes a model's edgetpu-custom-op nodes, and sleeps in their place.
// //edgetpu_bench:real_libedgetpu_check runs the same tests on Google's libraries as on it.
// With the option take=all it stands for another delegate: it takes every node, and computes none.
//
// It takes the settings in simulated_bus.h, and these:
//
// FAKE_FAULT   Also segfault, hang, or unresolved (the error of a runtime that does not match).
// FAKE_SECOND  How many seconds stand for one in opening a USB device. 0 by default.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>
#include <stdint.h>
#include <sys/resource.h>

#include "simulated_bus.h"

// Which build this is. coral.fake_library rewrites it in a copy of the file, so that builds differ
// in their hash, as real ones do. "own" matches any runtime, "new" is Google's last release and
// "old" the one before. "std" holds USB at 250 MHz.
EXPORT char fake_build[] = "fake_build=own-max";

static bool Is(const char* word) { return strstr(fake_build, word); }

// The starts of TensorFlow Lite's C structures. Later versions only add to their ends.
typedef struct Context Context;

typedef struct {
  int size;
  int data[];
} IntArray;

typedef struct {
  void *init, *free;
  int (*prepare)(Context*, void* node);
  int (*invoke)(Context*, void* node);
  void* profiling_string;
  int32_t builtin_code;
  const char* custom_name;
  int version;
  void* later[8];
} Registration;

typedef struct Delegate {
  void* data;
  int (*prepare)(Context*, struct Delegate*);
  void *copy_from_buffer, *copy_to_buffer, *free_buffer;
  int64_t flags;
  void* later[8];
} Delegate;

struct Context {
  size_t tensors_size;
  int (*get_execution_plan)(Context*, IntArray**);
  void *tensors, *impl, *resize_tensor;
  void (*report_error)(Context*, const char* format, ...);
  void* add_tensors;
  int (*get_node_and_registration)(Context*, int, void** node, Registration**);
  int (*replace_nodes)(Context*, Registration, const IntArray*, Delegate*);
};

enum { kPci, kUsb };

typedef struct {
  int type;
  char* path;
} Device;

static int verbosity, megahertz, inferences;

static void Say(int level, const char* line) {
  if (verbosity >= level) fprintf(stderr, "I :1] %s\n", line);
}

static void Die(int number) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  raise(number);
}

static void Wait(int seconds) { usleep(1e6 * seconds * atof(Setting("FAKE_SECOND", "0"))); }

// Whether the runtime is tflite-runtime 2.9 or older, by the Python package that it lies in.
static bool SuitsGooglesLibrary(Context* context) {
  Dl_info runtime;
  char folder[PATH_MAX], path[2 * PATH_MAX];
  dladdr((void*)context->get_execution_plan, &runtime);
  snprintf(folder, sizeof folder, "%s", runtime.dli_fname);
  snprintf(path, sizeof path, "%s/__init__.py", dirname(folder));
  FILE* package = strstr(path, "/tflite_runtime/") ? fopen(path, "r") : NULL;
  if (!package) return false;
  int minor;
  const bool suits = fscanf(package, "__version__ = '2.%d", &minor) == 1 && minor <= 9;
  fclose(package);
  return suits;
}

static int PrepareNode(Context* context, void* node) {
  if (!Is("old")) return 0;
  context->report_error(context, "Internal: Unsupported data type in custom op handler: 309407696");
  return 1;
}

static int InvokeNode(Context* context, void* node) {
  static void* last;
  if (HasFault("unresolved")) {
    context->report_error(
        context, "Encountered an unresolved custom op. Did you miss a custom op or delegate?");
    return 1;
  }
  if (++inferences > kInferencesOfABadCable && HasFault("cable")) {
    fputs("F :1] transfer on tag 1 failed. Abort.\n", stderr);
    Die(SIGABRT);
  }
  while (HasFault("hang")) sleep(1);
  // After another model, this one's parameters must be sent again.
  usleep(InferenceMicros(megahertz) * (node == last ? 1 : 10));
  last = node;
  return 0;
}

static int TakeNodes(Context* context, Delegate* delegate) {
  // With a newer runtime, Google's libraries read past the end of a structure. What they find there
  // varies, so they crash only in some processes. This one always does.
  if (HasFault("segfault") || !(Is("own") || SuitsGooglesLibrary(context))) Die(SIGSEGV);
  IntArray* plan;
  if (context->get_execution_plan(context, &plan)) return 1;
  IntArray* taken = calloc(plan->size + 1, sizeof(int));
  for (int i = 0; i < plan->size; ++i) {
    void* node;
    Registration* op;
    context->get_node_and_registration(context, plan->data[i], &node, &op);
    if (delegate->data || (op->custom_name && !strcmp(op->custom_name, "edgetpu-custom-op"))) {
      taken->data[taken->size++] = plan->data[i];
    }
  }
  const Registration kernel = {.prepare = PrepareNode,
                               .invoke = InvokeNode,
                               .custom_name = "EdgeTpuDelegateForCustomOp",
                               .version = 1};
  const int status = context->replace_nodes(context, kernel, taken, delegate);
  free(taken);
  return status;
}

EXPORT const char* edgetpu_version(void) {
  if (Is("own")) return "BuildLabel(fake), RuntimeVersion(14)";
  return Is("new") ? "BuildLabel(COMPILER=6.3.0 20170516,DATE=redacted), RuntimeVersion(14)"
                   : "BuildLabel(COMPILER=5.4.0 20160609,DATE=redacted), RuntimeVersion(13)";
}

EXPORT void edgetpu_verbosity(int level) { verbosity = level; }

// Lists the PCI devices, then the USB devices without firmware, and then those with it.
EXPORT Device* edgetpu_list_devices(size_t* count) {
  enum { kPathBytes = 64 };
  const int cards = CountDevices('p'), ports = CountDevices('u'), total = cards + ports;
  Device* devices = total ? malloc(total * (sizeof(Device) + kPathBytes)) : NULL;
  for (int i = 0; i < total; ++i) {
    devices[i] = (Device){i < cards ? kPci : kUsb, (char*)&devices[total] + i * kPathBytes};
  }
  *count = 0;
  for (int card = 0; card < cards; ++card) sprintf(devices[(*count)++].path, "/dev/apex_%d", card);
  for (int with_firmware = 0; with_firmware < 2; ++with_firmware) {
    for (int port = 1; port <= ports; ++port) {
      if (HasFirmware(port) != with_firmware) continue;
      sprintf(devices[(*count)++].path, "/sys/bus/usb/devices/2-%d", port);
    }
  }
  return devices;
}

EXPORT void edgetpu_free_devices(Device* devices) { free(devices); }

static const char* Option(char** keys, char** values, size_t count, const char* key) {
  for (size_t i = 0; i < count; ++i) {
    if (!strcmp(keys[i], key)) return values[i];
  }
  return "";
}

static const Device* Choose(const Device* devices, size_t count, const char* name) {
  if (name[0] == ':' && Is("old")) return NULL;
  int index = strchr(name, ':') ? atoi(strchr(name, ':') + 1) : 0;
  const int other_type = name[0] == 'u' ? kPci : name[0] == 'p' ? kUsb : -1;
  for (size_t i = 0; i < count; ++i) {
    if (devices[i].type != other_type && !index--) return &devices[i];
  }
  return NULL;
}

static void SetClock(const Device* device, const char* asked) {
  static const char* const kClocks[] = {"Max", "High", "Medium", "Low"};
  int level = 3;
  while (level && strcmp(asked, kClocks[level])) --level;
  char line[200];
  if (level || device->type != kUsb || !Is("std")) {
    sprintf(line, "Performance expectation: %s%s", kClocks[level], *asked ? "" : " (default)");
  } else {
    level = 1;
    strcpy(line, *asked ? "Performance expectation level Max is not supported when USB connected "
                          "EdgeTpu is throttled. Drop to High."
                        : "Performance expectation: High when USB connected EdgeTpu is throttled");
  }
  Say(2, line);
  megahertz = kFullMegahertz >> level;
}

static bool Open(const Device* device) {
  const char* name = strrchr(device->path, '/') + 1;
  const bool denied = HasFault("access");
  if (denied || HasFault("busy")) {
    for (int attempt = 0; attempt < 25; ++attempt) {
      if (denied) Log("refused %s\n", name);
      Wait(1);
      if (device->type != kUsb) break;
      Say(1, denied ? "ConvertLibUsbError: USB error -3 [OpenDevice]"
                    : "ConvertLibUsbError: USB error -6 [ClaimInterface]");
    }
    Say(1, denied ? "Failed to open device: Permission denied"
                  : "Failed to open device: Device or resource busy");
    return false;
  }
  if (device->type == kUsb) {
    Wait(2);
    KeepFirmware(atoi(strrchr(name, '-') + 1));
  }
  Log("opened %s at %d MHz\n", name, megahertz);
  return true;
}

EXPORT Delegate* tflite_plugin_create_delegate(char** keys, char** values, size_t count,
                                               void (*report)(const char*)) {
  size_t listed;
  Device* devices = edgetpu_list_devices(&listed);
  const char* name = Option(keys, values, count, "device");
  const Device* device = Choose(devices, listed, name);
  // The other options count only if the device has an index.
  if (device) SetClock(device, strchr(name, ':') ? Option(keys, values, count, "Performance") : "");
  const bool opened = device && Open(device);
  free(devices);
  if (!opened) return NULL;
  Delegate* delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = TakeNodes;
  delegate->data = *Option(keys, values, count, "take") ? delegate : NULL;
  delegate->flags = 1;  // Allows dynamic tensors, or the runtime would prepare the nodes itself.
  return delegate;
}

EXPORT void tflite_plugin_destroy_delegate(Delegate* delegate) {
  while (inferences && HasFault("close")) sleep(1);
  free(delegate);
}
