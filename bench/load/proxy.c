// A bulk transfer through a server that joins two connections. An operation is one MiB.
//
// Copying every byte in and out would make this program slower than the proxy. So it sends from a file
// in memory and has the kernel discard what arrives: every byte is counted, and a part of every
// sixteenth read is compared.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "load.h"

enum { MIB = 1 << 20, CHECK_EVERY = 16 };

static int source, sink, file;
static uint64_t sent, received;

// send_until sends until the socket is full or the total reaches limit.
static void send_until(uint64_t limit) {
  while (sent < limit) {
    ssize_t n = sendfile(source, file, &(off_t){sent % PERIOD}, limit - sent);
    if (n < 0 && errno == EAGAIN) return;
    sent += SYS(n);
  }
}

static void receive(void) {
  static char input[1 << 14];
  static long reads;
  int check = reads++ % CHECK_EVERY == 0;
  ssize_t n = SYS(check ? recv(sink, input, sizeof input, 0) : recv(sink, NULL, 4 * MIB, MSG_TRUNC));
  if (n == 0) fail("the proxy closed the connection");
  if (check) verify(input, n, received);
  received += n;
}

static long run_proxy(int64_t deadline) {
  uint64_t start = received, limit = sent + MIB;
  while (received < limit) {
    send_until(limit);
    if (sent == limit && now_ns() < deadline) {
      limit += MIB;
      continue;
    }
    struct epoll_event *events;
    for (int i = 0, ready = await(&events); i < ready; i++)
      if (events[i].data.ptr == &sink) receive();
  }
  expect("bytes beyond those sent", received - sent, 0);
  return (received - start) / MIB;
}

WORKLOAD(proxy) {
  file = SYS(memfd_create("pattern", 0));
  expect("bytes of pattern", SYS(write(file, pattern(0), PERIOD + MIB)), PERIOD + MIB);
  watch(source = dial(SOCK_STREAM), EPOLLOUT | EPOLLET, &source);
  watch(sink = dial(SOCK_STREAM), EPOLLIN, &sink);
  SYS(fcntl(source, F_SETFL, O_NONBLOCK));
  drive(run_proxy);
}
