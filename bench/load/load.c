#include "load.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

enum { MAX_EVENTS = 1024, SILENCE_S = 10 };

void drive(phase *run) {
  int64_t length = param("ms") * 1000000;
  run(now_ns() + length / 5);
  forget_delays();
  printf("ready\n");
  getchar();
  int64_t cpu = cpu_ns(), start = now_ns();
  long ops = run(start + length);
  if (ops == 0) fail("nothing was done");
  report((struct timing){ops, (double)(now_ns() - start) / ops, (double)(cpu_ns() - cpu) / ops});
  getchar();
}

int dial(int type) {
  int fd = SYS(socket(AF_INET, type, 0));
  struct sockaddr_in addr = loopback(param("port"));
  struct timeval silence = {SILENCE_S, 0};
  SYS(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence));
  SYS(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof silence));
  if (type == SOCK_STREAM) {
    SYS(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    // The cheapest congestion control, whatever the default: loopback has no congestion.
    SYS(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno")));
    SYS(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
  }
  SYS(connect(fd, (struct sockaddr *)&addr, sizeof addr));
  return fd;
}

static int epoll = -1;

void watch(int fd, uint32_t events, void *owner) {
  if (epoll < 0) epoll = SYS(epoll_create1(0));
  SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.ptr = owner}}));
}

static struct epoll_event ready[MAX_EVENTS];

int look(struct epoll_event **events) { return SYS(epoll_wait(epoll, *events = ready, MAX_EVENTS, 0)); }

int await(struct epoll_event **events) {
  int n = SYS(epoll_wait(epoll, *events = ready, MAX_EVENTS, SILENCE_S * 1000));
  if (n == 0) fail("replies are missing after %d s", SILENCE_S);
  return n;
}

const char *pattern(uint64_t offset) {
  static char *bytes;
  if (!bytes) {
    bytes = zeroed(PERIOD + PATTERN_SPAN, 1);
    for (int i = 0; i < PERIOD + PATTERN_SPAN; i++) bytes[i] = i < PERIOD ? rand() : bytes[i - PERIOD];
  }
  return bytes + offset % PERIOD;
}

void verify(const char *got, size_t n, uint64_t offset) {
  if (memcmp(got, pattern(offset), n) != 0) fail("the server sent the wrong bytes");
}
