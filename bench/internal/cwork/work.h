// What the C programs share: choosing a workload, parameters, timing and reporting, as in internal/work.
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// WORKLOAD(name) { ... } defines a workload that main runs when the first argument names it.
#define WORKLOAD(name) \
  static void workload_##name(void); \
  __attribute__((constructor)) static void register_##name(void) { add_workload(#name, workload_##name); } \
  static void workload_##name(void)

void add_workload(const char *name, void (*run)(void));

// param returns the last value given for a numeric parameter, or 0.
long param(const char *key);

// fail ends the program with a message.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// SYS gives the result of a system call, or ends the program if it failed.
#define SYS(call) ({ long result_ = (call); if (result_ < 0) fail("%s: %s", #call, strerror(errno)); result_; })

// expect ends the program if a workload did not do what it was timed for.
void expect(const char *what, long got, long want);

// zeroed is calloc that does not return NULL.
void *zeroed(size_t count, size_t size);

int64_t now_ns(void);
int64_t cpu_ns(void);

// A timing is the time and CPU, in nanoseconds, for each of ops operations.
struct timing {
  long ops;
  double ns, cpu;
};

// time_once calls run(n) once.
struct timing time_once(long n, void (*run)(long n));

// measure warms run up on growing counts, then times it on a count that fills a sample.
struct timing measure(void (*run)(long n));

// record notes a delay. If there are any, report adds their median and p99, good to about 1%.
void record(int64_t ns);
void forget_delays(void);

// report hands the sample to the harness.
void report(struct timing t);

struct sockaddr_in loopback(int port);

// listen_on_loopback returns a non-blocking listener whose connections have TCP_NODELAY, and tells the
// harness its port.
int listen_on_loopback(void);
