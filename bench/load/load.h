// The load generator. Each workload is a pattern of traffic to 127.0.0.1:port that checks what comes back.
#pragma once

#include <sys/epoll.h>

#include "work.h"

// A phase sends until the deadline, collects every reply still owed and returns the operations done.
typedef long phase(int64_t deadline);

// drive runs a phase to warm up and another to be timed. Before and after the second it waits for the
// harness, which reads the server's usage meanwhile.
void drive(phase *run);

// dial returns a blocking socket of the given type, connected to the server. Blocking calls on it
// time out, and closing it leaves nothing in TIME_WAIT.
int dial(int type);

// watch adds a descriptor to the one epoll set.
void watch(int fd, uint32_t events, void *owner);

// await waits for events, and ends the program if the server has gone silent.
int await(struct epoll_event **events);

// look is await without the wait.
int look(struct epoll_event **events);

// pattern returns bytes to send. It repeats every PERIOD bytes, and PATTERN_SPAN of them follow any offset.
enum { PERIOD = 4093, PATTERN_SPAN = 1 << 20 };
const char *pattern(uint64_t offset);

// verify ends the program unless got is the n bytes of the pattern at offset.
void verify(const char *got, size_t n, uint64_t offset);

// With WebSocket an offset counts the bytes of the replies. ws_prepare returns those of one burst, ws_request
// the burst whose reply starts at offset, and ws_verify is verify for replies.
long ws_prepare(long depth, long size);
void ws_upgrade(int fd);
const char *ws_request(uint64_t offset, long *size);
void ws_verify(const char *got, size_t n, uint64_t offset);
