// Which instructions the kernels may use on this machine.

#ifndef FEEDLINE_CORE_CPU_H_
#define FEEDLINE_CORE_CPU_H_

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace feedline {

enum class Isa { kPortable, kAvx2, kAvx512, kNeon };

inline const char* IsaName(Isa isa) {
  constexpr const char* kNames[] = {"portable", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

struct Cpu {
  std::vector<Isa> available = {Isa::kPortable};  // From the narrowest to the widest.
  Isa isa = Isa::kPortable;
  bool crc32c = false;
  bool vbmi2 = false;  // Whether AVX-512 can also shuffle and compress bytes: Ice Lake, Zen 4.
};

inline Cpu DetectCpu() {
  Cpu cpu;
#if defined(__x86_64__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  cpu.crc32c = c & bit_SSE4_2;
  const unsigned basic = c;
  // The operating system must also save the wider registers on a context switch.
  uint32_t saved = 0;
  if (c & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) b = 0;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (has(saved, 0x06) && has(b, bit_AVX2 | bit_BMI | bit_BMI2) &&
      has(basic, bit_MOVBE | bit_POPCNT)) {
    cpu.available.push_back(Isa::kAvx2);
    if (has(saved, 0xE6) && has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
      cpu.available.push_back(Isa::kAvx512);
      cpu.vbmi2 = has(c, bit_AVX512VBMI | bit_AVX512VBMI2);
    }
  }
#elif defined(__aarch64__)
  cpu.available.push_back(Isa::kNeon);
#if defined(__linux__)
  cpu.crc32c = getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  cpu.crc32c = true;
#endif
#endif
  cpu.isa = cpu.available.back();
  return cpu;
}

// Narrows `cpu` to the instruction set called `name`, or throws std::invalid_argument.
inline Cpu ForceIsa(Cpu cpu, const std::string& name) {
  std::string choices;
  for (const Isa isa : cpu.available) {
    if (name == IsaName(isa)) {
      cpu.isa = isa;
      cpu.crc32c &= isa != Isa::kPortable;
      return cpu;
    }
    choices += std::string(choices.empty() ? "" : ", ") + IsaName(isa);
  }
  throw std::invalid_argument("FEEDLINE_ISA is '" + name + "', but this processor offers " +
                              choices + ". Set it to one of these, or unset it to use the widest.");
}

// The widest instruction set, or the one that $FEEDLINE_ISA named at the first call.
inline const Cpu& ThisCpu() {
  static const Cpu cpu = [] {
    const char* forced = std::getenv("FEEDLINE_ISA");
    return forced && *forced ? ForceIsa(DetectCpu(), forced) : DetectCpu();
  }();
  return cpu;
}

}  // namespace feedline

#endif  // FEEDLINE_CORE_CPU_H_
