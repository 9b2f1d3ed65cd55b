#include "work.h"

#include <netinet/tcp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

static char **args;
static struct workload {
  const char *name;
  void (*run)(void);
  struct workload *next;
} *workloads;

void add_workload(const char *name, void (*run)(void)) {
  struct workload *w = zeroed(1, sizeof *w);
  *w = (struct workload){name, run, workloads};
  workloads = w;
}

int main(int argc, char **argv) {
  args = argv;
  setvbuf(stdout, NULL, _IOLBF, 0);
  signal(SIGPIPE, SIG_IGN);
  struct rlimit files;
  SYS(getrlimit(RLIMIT_NOFILE, &files));
  files.rlim_cur = files.rlim_max;
  SYS(setrlimit(RLIMIT_NOFILE, &files));
  for (struct workload *w = workloads; w && argc > 1; w = w->next) {
    if (strcmp(w->name, argv[1]) == 0) {
      w->run();
      return 0;
    }
  }
  fail("no such workload: %s", argc > 1 ? argv[1] : "");
}

long param(const char *key) {
  long value = 0;
  size_t n = strlen(key);
  for (char **arg = args; *arg; arg++)
    if (strncmp(*arg, key, n) == 0 && (*arg)[n] == '=') value = atol(*arg + n + 1);
  return value;
}

void fail(const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  vfprintf(stderr, format, rest);
  va_end(rest);
  fputc('\n', stderr);
  exit(1);
}

void expect(const char *what, long got, long want) {
  if (got != want) fail("%s: got %ld, want %ld", what, got, want);
}

void *zeroed(size_t count, size_t size) {
  void *p = calloc(count, size);
  if (!p) fail("out of memory");
  return p;
}

static int64_t read_clock(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

int64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); }
int64_t cpu_ns(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

struct timing time_once(long n, void (*run)(long)) {
  int64_t cpu = cpu_ns(), start = now_ns();
  run(n);
  return (struct timing){n, (double)(now_ns() - start) / n, (double)(cpu_ns() - cpu) / n};
}

struct timing measure(void (*run)(long)) {
  double length = param("ms") * 1e6;
  for (long n = 16;; n *= 2) {
    double each = time_once(n, run).ns;
    if (each * n >= length / 10) return time_once(length / each + 1, run);
  }
}

// Delays are counted in buckets named by a delay's top STEP_BITS bits and the shift that leaves them.
enum { STEP_BITS = 8, STEPS = 1 << STEP_BITS };
static long buckets[64 * STEPS], delays;

void record(int64_t ns) {
  if (ns < 0) ns = 0;
  int shift = ns < STEPS ? 0 : 64 - __builtin_clzll(ns) - STEP_BITS;
  buckets[shift * STEPS + (ns >> shift)]++;
  delays++;
}

void forget_delays(void) {
  memset(buckets, 0, sizeof buckets);
  delays = 0;
}

static long long percentile(int p) {
  int i = 0;
  for (long below = buckets[0]; below <= delays * p / 100;) below += buckets[++i];
  return (long long)(i % STEPS) << (i / STEPS);
}

void report(struct timing t) {
  printf("result ops=%ld ns=%g cpu=%g busy=%g", t.ops, t.ns, t.cpu, t.cpu / t.ns);
  if (delays) printf(" p50=%lld p99=%lld", percentile(50), percentile(99));
  printf("\n");
}

struct sockaddr_in loopback(int port) {
  return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int listen_on_loopback(void) {
  int fd = SYS(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  struct sockaddr_in addr = loopback(0);
  SYS(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  SYS(bind(fd, (struct sockaddr *)&addr, sizeof addr));
  SYS(listen(fd, SOMAXCONN));
  SYS(getsockname(fd, (struct sockaddr *)&addr, &(socklen_t){sizeof addr}));
  printf("listening port=%d\n", ntohs(addr.sin_port));
  return fd;
}
