#include "storage/kernels/mapping.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <atomic>

namespace feedline::storage {
namespace {

// Half of what Linux allows a process by default (vm.max_map_count).
constexpr int kMostMappings = 32768;
std::atomic<int> live_mappings{0};

// Holds the jump buffer of a thread inside RunGuarded. In a shared library, a thread's first use
// of a thread_local allocates, which a signal handler must not.
const pthread_key_t landing_key = [] {
  pthread_key_t key;
  pthread_key_create(&key, nullptr);
  return key;
}();

struct sigaction displaced_handler;
std::atomic<bool> passed_on{false};

void OnBusError(int, siginfo_t* info, void*) {
  const bool is_fault = info->si_code > 0;
  if (void* landing = pthread_getspecific(landing_key); landing && is_fault) {
    siglongjmp(*static_cast<sigjmp_buf*>(landing), 1);
  }
  // The fault is not from one of our maps, so it goes to the previous handler. If that handler
  // passes it back here, the default action ends the process.
  if (passed_on.exchange(true)) {
    signal(SIGBUS, SIG_DFL);
  } else {
    sigaction(SIGBUS, &displaced_handler, nullptr);
  }
  if (!is_fault) raise(SIGBUS);  // A fault repeats by itself.
}

// Checked on each use, since faulthandler and PyTorch's workers install their own at any time.
void InstallHandler() {
  struct sigaction ours = {}, before;
  ours.sa_sigaction = OnBusError;
  // With SA_NODEFER, leaving the handler by a jump needs no system call to unblock the signal.
  // On another stack, such as faulthandler's, glibc's jump would run the cleanup handler of
  // `parked_at_shutdown`.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGBUS, &ours, &before);
  if (before.sa_sigaction != OnBusError) {
    displaced_handler = before;
    passed_on = false;
  }
}

}  // namespace

std::unique_ptr<Mapping> Mapping::Create(int descriptor, size_t size) {
  if (live_mappings >= kMostMappings) return nullptr;
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, size, MADV_RANDOM);
  return std::unique_ptr<Mapping>(new Mapping(static_cast<char*>(data), size));
}

Mapping::Mapping(char* data, size_t size) : data_(data), size_(size) { ++live_mappings; }

Mapping::~Mapping() {
  munmap(data_, size_);
  --live_mappings;
}

bool RunGuarded(void (*body)(void*), void* context) {
  if (!live_mappings) {
    body(context);
    return true;
  }
  InstallHandler();
  struct Disarm {
    ~Disarm() { pthread_setspecific(landing_key, nullptr); }
  } disarm;
  sigjmp_buf landing;
  if (sigsetjmp(landing, /*savemask=*/0)) {
    // Tools that wrap signal handlers, such as ThreadSanitizer, block the signal despite
    // SA_NODEFER.
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, nullptr);
    return false;
  }
  pthread_setspecific(landing_key, &landing);
  body(context);
  return true;
}

}  // namespace feedline::storage
