// A stand-in for libedgetpu, for tests only. It exports the documented symbols, and is a real
// delegate: it takes a model's edgetpu-custom-op nodes, and sleeps in their place.
//
// FAKE_DEVICES  a letter for each device: u for USB, p for PCI. "u" by default.
// FAKE_FAULT    refuse, segfault, abort, hang, or late (an abort after some inferences).
// FAKE_MICROS   how long an inference takes, and ten times that after another model's.
// FAKE_LOG      a file to which the options of each opening are added.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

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
  void *tensors, *impl, *resize_tensor, *report_error, *add_tensors;
  int (*get_node_and_registration)(Context*, int, void** node, Registration**);
  int (*replace_nodes)(Context*, Registration, const IntArray*, Delegate*);
};

typedef struct {
  int type;  // 0 for PCI, 1 for USB.
  const char* path;
} Device;

static int verbosity;

static const char* Setting(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

static int Fault(const char* kind) { return !strcmp(Setting("FAKE_FAULT", ""), kind); }

static void Die(int number) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  raise(number);
}

static int PrepareNode(Context* context, void* node) { return 0; }

static int InvokeNode(Context* context, void* node) {
  static void* last;
  static int count;
  if (Fault("abort") || (Fault("late") && ++count > 300)) {
    fputs("F usb_driver.cc] transfer on tag 1 failed. Abort.\n", stderr);
    Die(SIGABRT);
  }
  while (Fault("hang")) sleep(1);
  usleep(atoi(Setting("FAKE_MICROS", "500")) * (node == last ? 1 : 10));
  last = node;
  return 0;
}

static int TakeNodes(Context* context, Delegate* delegate) {
  if (Fault("segfault")) Die(SIGSEGV);
  IntArray* plan;
  if (context->get_execution_plan(context, &plan)) return 1;
  IntArray* taken = calloc(plan->size + 1, sizeof(int));
  for (int i = 0; i < plan->size; ++i) {
    void* node;
    Registration* op;
    context->get_node_and_registration(context, plan->data[i], &node, &op);
    if (op->custom_name && !strcmp(op->custom_name, "edgetpu-custom-op")) {
      taken->data[taken->size++] = plan->data[i];
    }
  }
  const Registration kernel = {
      .prepare = PrepareNode, .invoke = InvokeNode, .custom_name = "Fake", .version = 1};
  const int status = context->replace_nodes(context, kernel, taken, delegate);
  free(taken);
  return status;
}

EXPORT const char* edgetpu_version(void) { return "BuildLabel(fake), RuntimeVersion(13)"; }

EXPORT void edgetpu_verbosity(int level) { verbosity = level; }

EXPORT Device* edgetpu_list_devices(size_t* count) {
  const char* kinds = Setting("FAKE_DEVICES", "u");
  *count = strlen(kinds);
  Device* devices = *count ? calloc(*count, sizeof(Device)) : NULL;
  for (size_t i = 0; i < *count; ++i) {
    devices[i] =
        kinds[i] == 'u' ? (Device){1, "/sys/bus/usb/devices/2-1"} : (Device){0, "/dev/apex_0"};
  }
  return devices;
}

EXPORT void edgetpu_free_devices(Device* devices) { free(devices); }

EXPORT Delegate* tflite_plugin_create_delegate(char** keys, char** values, size_t count,
                                               void (*report)(const char*)) {
  FILE* log = fopen(Setting("FAKE_LOG", "/dev/null"), "a");
  for (size_t i = 0; i < count; ++i)
    fprintf(log, "%s=%s%s", keys[i], values[i], i + 1 < count ? " " : "\n");
  fclose(log);
  if (Fault("refuse") || !*Setting("FAKE_DEVICES", "u")) {
    if (verbosity) fputs("Failed to open device: Device or resource busy\n", stderr);
    return NULL;
  }
  Delegate* delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = TakeNodes;
  delegate->flags = 1;  // Allows dynamic tensors, or the runtime would prepare the nodes itself.
  return delegate;
}

EXPORT void tflite_plugin_destroy_delegate(Delegate* delegate) { free(delegate); }
