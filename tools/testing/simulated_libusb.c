// A libusb-1.0.so.0 with simulated USB Accelerators behind it, on which Google's own libedgetpu
// runs whole inferences. It touches no device. simulated_bus.h lists its settings.
//
// A device takes its firmware, keeps what is written to its registers, and answers each input with
// zeros. So it runs only models with one input and one output, whose parameters are all cached.
// FAKE_OUTPUT_BYTES is the size of that output, rounded up to a multiple of 8.

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#include "simulated_bus.h"

enum { kAccessDenied = -3, kBusy = -6, kTimedOut = -7 };

// The devices. Both a device and its handle are the number of its port.

typedef intptr_t Port;

enum { kDeviceDescriptorBytes = 18, kSuperSpeed = 4 };

EXPORT int libusb_init(void** context) {
  *context = context;
  return 0;
}

EXPORT void libusb_exit(void* context) {}

EXPORT ssize_t libusb_get_device_list(void* context, Port** list) {
  const int count = CountDevices('u');
  *list = calloc(count + 1, sizeof(Port));
  for (int i = 0; i < count; ++i) (*list)[i] = i + 1;
  return count;
}

EXPORT void libusb_free_device_list(Port* list, int unreference) { free(list); }
EXPORT Port libusb_get_device(Port port) { return port; }
EXPORT int libusb_get_device_speed(Port port) { return kSuperSpeed; }
EXPORT uint8_t libusb_get_bus_number(Port port) { return 2; }
EXPORT uint8_t libusb_get_port_number(Port port) { return port; }

EXPORT int libusb_get_port_numbers(Port port, uint8_t* numbers, int most) {
  numbers[0] = port;
  return 1;
}

EXPORT int libusb_get_device_descriptor(Port port, uint8_t* descriptor) {
  static const uint16_t kVendorAndProduct[2][2] = {{0x1a6e, 0x089a}, {0x18d1, 0x9302}};
  memset(descriptor, 0, kDeviceDescriptorBytes);
  descriptor[0] = kDeviceDescriptorBytes;
  descriptor[1] = 1;  // Its type.
  memcpy(descriptor + 8, kVendorAndProduct[HasFirmware(port)], 4);
  descriptor[17] = 1;  // The number of configurations.
  return 0;
}

// The firmware, which the library writes and reads back by USB's DFU protocol.

enum { kDownload = 1, kUpload = 2, kGetStatus = 3 };
enum { kIdle = 2, kDownloading = 5 };

static struct {
  uint8_t bytes[1 << 16];
  int written, read, state;
} firmware = {.state = kIdle};

static int UpgradeFirmware(int request, uint8_t* data, int size) {
  if (request == kDownload) {
    memcpy(firmware.bytes + firmware.written, data, size);
    firmware.written += size;
    firmware.state = size ? kDownloading : kIdle;
  } else if (request == kUpload) {
    if (size > firmware.written - firmware.read) size = firmware.written - firmware.read;
    memcpy(data, firmware.bytes + firmware.read, size);
    firmware.read += size;
  } else {
    memset(data, 0, size);
    if (request == kGetStatus) data[4] = firmware.state;
  }
  return size;
}

EXPORT int libusb_reset_device(Port port) {
  if (firmware.written) KeepFirmware(port);
  firmware.written = firmware.read = 0;
  return 0;
}

// The chip's registers.

enum { kPowerRegister = 0x1a318, kMostRegisters = 512 };

static int megahertz = kFullMegahertz;

static uint64_t* Register(uint32_t address) {
  static uint32_t addresses[kMostRegisters];
  static uint64_t values[kMostRegisters];
  int place = 0;
  while (addresses[place] && addresses[place] != address) ++place;
  addresses[place] = address;
  return &values[place];
}

// The library asks for sleep or for a clock, and then waits until the register shows that state.
static void SetPower(Port port, uint64_t* power) {
  const bool asleep = (*power >> 22 & 3) == 3;
  *power = (*power & ~0x300ULL) | (asleep ? 0x200 : 0);
  if (asleep) return;
  megahertz = kFullMegahertz >> (*power >> 28 & 3);
  Log("opened 2-%d at %d MHz\n", (int)port, megahertz);
}

static int AccessRegister(Port port, uint32_t address, bool reads, uint8_t* data, int size) {
  uint64_t* value = Register(address);
  if (reads) {
    memcpy(data, value, size);
  } else {
    memcpy(value, data, size);
    if (address == kPowerRegister) SetPower(port, value);
  }
  return size;
}

static int Describe(Port port, int type, uint8_t* data) {
  static const char kConfiguration[] =
      "\x09\x02\x1b\x00\x01\x01\x00\x80\x32"   // It has one interface,
      "\x09\x04\x00\x00\x00\xfe\x01\x02\x00"   // which is for DFU,
      "\x09\x21\x07\x00\x00\x00\x01\x10\x01";  // in blocks of 256 bytes.
  if (type == 1) {
    libusb_get_device_descriptor(port, data);
    return kDeviceDescriptorBytes;
  }
  memcpy(data, kConfiguration, sizeof kConfiguration - 1);
  return sizeof kConfiguration - 1;
}

EXPORT int libusb_control_transfer(Port port, uint8_t type, uint8_t request, uint16_t value,
                                   uint16_t index, uint8_t* data, uint16_t size, unsigned timeout) {
  enum { kToHost = 0x80, kKind = 0x60, kVendor = 0x40, kClass = 0x20, kGetDescriptor = 6 };
  switch (type & kKind) {
    case kVendor:
      return AccessRegister(port, value | index << 16, type & kToHost, data, size);
    case kClass:
      return UpgradeFirmware(request, data, size);
    default:
      return request == kGetDescriptor ? Describe(port, value >> 8, data) : size;
  }
}

// Inferences. The library queues transfers, and one of its threads handles them as they complete.

typedef struct Transfer {
  Port port;
  uint8_t flags, endpoint, type;
  unsigned timeout;
  int status, length, actual_length;
  void (*callback)(struct Transfer*);
  void* user_data;
  uint8_t* buffer;
  int packets;
} Transfer;

enum { kCompleted = 0, kFailed = 1, kCancelled = 3 };
enum { kOutputs = 0x81, kEvents = 0x82, kInterrupts = 0x83 };
enum { kInstructionsTag = 0, kInputTag = 1, kDoneTag = 4 };
enum { kFreeAfterCallback = 4, kMostQueued = 256 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Transfer* queue[kMostQueued];
static int queued, events_due, outputs_due, inferences;
static bool closed;

static void Lock(void) { pthread_mutex_lock(&mutex); }

static void UnlockAndWake(void) {
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

EXPORT int libusb_open(Port port, Port* handle) {
  if (HasFault("access")) {
    Log("refused 2-%d\n", (int)port);
    return kAccessDenied;
  }
  *handle = port;
  closed = false;
  return 0;
}

EXPORT void libusb_close(Port port) {
  while (inferences && HasFault("close")) sleep(1);
  Lock();
  closed = true;
  UnlockAndWake();
}

EXPORT int libusb_claim_interface(Port port, int number) { return HasFault("busy") ? kBusy : 0; }
EXPORT int libusb_release_interface(Port port, int number) { return 0; }
EXPORT int libusb_set_configuration(Port port, int number) { return 0; }
EXPORT Transfer* libusb_alloc_transfer(int packets) { return calloc(1, sizeof(Transfer)); }
EXPORT void libusb_free_transfer(Transfer* transfer) { free(transfer); }

EXPORT int libusb_bulk_transfer(Port port, uint8_t endpoint, uint8_t* data, int size, int* done,
                                unsigned timeout) {
  *done = size;
  return 0;
}

EXPORT int libusb_interrupt_transfer(Port port, uint8_t endpoint, uint8_t* data, int size,
                                     int* done, unsigned timeout) {
  return kTimedOut;
}

EXPORT int libusb_submit_transfer(Transfer* transfer) {
  Lock();
  transfer->status = kCompleted;
  queue[queued++] = transfer;
  UnlockAndWake();
  return 0;
}

EXPORT int libusb_cancel_transfer(Transfer* transfer) {
  Lock();
  for (int i = 0; i < queued; ++i) {
    if (queue[i] == transfer) transfer->status = kCancelled;
  }
  UnlockAndWake();
  return 0;
}

static bool IsDue(const Transfer* transfer) {
  if (transfer->status == kCancelled) return true;
  if (transfer->endpoint == kEvents) return events_due;
  if (transfer->endpoint == kOutputs) return outputs_due;
  return transfer->endpoint != kInterrupts;
}

// Takes what the host sends: a header with a length and a tag, and then that many bytes.
static void Receive(Transfer* transfer) {
  static uint32_t bytes_left;
  static int tag;
  if (!bytes_left) {
    memcpy(&bytes_left, transfer->buffer, sizeof bytes_left);
    tag = transfer->buffer[4];
    return;
  }
  bytes_left -= transfer->length;
  if (bytes_left || tag == kInstructionsTag) return;
  ++events_due;
  if (tag != kInputTag) return;
  ++outputs_due;
  if (++inferences > kInferencesOfABadCable && HasFault("cable")) transfer->status = kFailed;
}

// Returns the microseconds that the device takes over it.
static int Complete(Transfer* transfer) {
  transfer->actual_length = transfer->status == kCancelled ? 0 : transfer->length;
  if (transfer->status == kCancelled) return 0;
  if (transfer->endpoint == kEvents) {
    --events_due;
    memset(transfer->buffer, 0, transfer->length);
    transfer->buffer[12] = kDoneTag;
    return InferenceMicros(megahertz);
  }
  if (transfer->endpoint == kOutputs) {
    --outputs_due;
    transfer->actual_length = atoi(Setting("FAKE_OUTPUT_BYTES", "8"));
    memset(transfer->buffer, 0, transfer->actual_length);
  } else {
    Receive(transfer);
  }
  return 0;
}

EXPORT int libusb_handle_events(void* context) {
  Lock();
  int place = 0;
  while (place < queued && !IsDue(queue[place])) ++place;
  if (place == queued) {
    const struct timespec soon = {.tv_sec = time(NULL) + 2};
    if (!closed) pthread_cond_timedwait(&changed, &mutex, &soon);
    pthread_mutex_unlock(&mutex);
    return 0;
  }
  Transfer* transfer = queue[place];
  memmove(&queue[place], &queue[place + 1], (--queued - place) * sizeof(Transfer*));
  const int micros = Complete(transfer);
  pthread_mutex_unlock(&mutex);
  if (micros) usleep(micros);
  const bool frees = transfer->flags & kFreeAfterCallback;
  transfer->callback(transfer);
  if (frees) free(transfer);
  return 0;
}
