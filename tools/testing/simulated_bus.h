// What the stand-in for libedgetpu and the simulated USB bus share: the devices that a test asks
// for, through these environment variables.
//
// FAKE_DEVICES   A letter for each device: u for USB, p for PCI (the stand-in only). "u" by
//                default. The USB devices are on the ports 2-1, 2-2, and so on.
// FAKE_FIRMWARE  A folder. A USB device has its firmware once a file there is named after its
//                port. Without this variable, all have it.
// FAKE_FAULT     access: this user may not open the device.
//                busy: another process holds it.
//                cable: a transfer fails after some inferences.
//                close: closing the device never ends.
// FAKE_LOG       A file that gets a line for each attempt to open a device.
// FAKE_MICROS    How long an inference takes at 500 MHz. A lower clock takes longer in proportion.

#ifndef FEEDLINE_TOOLS_TESTING_SIMULATED_BUS_H_
#define FEEDLINE_TOOLS_TESTING_SIMULATED_BUS_H_

#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum { kFullMegahertz = 500, kInferencesOfABadCable = 100 };

static inline const char* Setting(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

static inline bool HasFault(const char* kind) { return !strcmp(Setting("FAKE_FAULT", ""), kind); }

static inline int CountDevices(char letter) {
  int count = 0;
  for (const char* each = Setting("FAKE_DEVICES", "u"); *each; ++each) count += *each == letter;
  return count;
}

static inline const char* FirmwareFile(int port) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%d", Setting("FAKE_FIRMWARE", ""), port);
  return path;
}

static inline bool HasFirmware(int port) {
  return !getenv("FAKE_FIRMWARE") || !access(FirmwareFile(port), F_OK);
}

static inline void KeepFirmware(int port) {
  if (!HasFirmware(port)) fclose(fopen(FirmwareFile(port), "w"));
}

static inline int InferenceMicros(int megahertz) {
  return atoi(Setting("FAKE_MICROS", "500")) * (kFullMegahertz / megahertz);
}

static inline void Log(const char* format, ...) {
  FILE* log = fopen(Setting("FAKE_LOG", "/dev/null"), "a");
  va_list values;
  va_start(values, format);
  vfprintf(log, format, values);
  va_end(values);
  fclose(log);
}

#endif  // FEEDLINE_TOOLS_TESTING_SIMULATED_BUS_H_
