// Virtual time for libuv, linked into libuv.c and preloaded into Node. These two functions take the place of the C
// library's. On the main thread the monotonic clock stands still, and a wait that finds nothing ready moves it forward
// by the timeout instead of sleeping. Node's other threads keep real time.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long now_ms = 1000;

static int on_main_thread(void) { return gettid() == getpid(); }

int clock_gettime(clockid_t clock, struct timespec *ts) {
  if ((clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE) || !on_main_thread())
    return syscall(SYS_clock_gettime, clock, ts);
  ts->tv_sec = now_ms / 1000;
  ts->tv_nsec = now_ms % 1000 * 1000000;
  return 0;
}

int epoll_pwait(int fd, struct epoll_event *events, int max, int timeout, const sigset_t *mask) {
  if (!on_main_thread()) return syscall(SYS_epoll_pwait, fd, events, max, timeout, mask, _NSIG / 8);
#ifndef IGNORE_EVENTS
  int n = syscall(SYS_epoll_pwait, fd, events, max, 0, mask, _NSIG / 8);
  if (n != 0) return n;
#endif
  if (timeout < 0) {
    fputs("the program would sleep for ever\n", stderr);
    _exit(1);
  }
  now_ms += timeout;
  return 0;
}
